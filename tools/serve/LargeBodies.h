#pragma once

#include <atomic>
#include <mutex>

namespace mlac::serve {

/// Parsing and tokenising take many times a body's size in memory, and a whole core. So large bodies take turns.
class LargeBodies {
public:
  /// A small body's turn comes at once, and keeps nobody waiting.
  class Turn {
  public:
    /// Refuses where too much is waiting already.
    Turn(LargeBodies &line, size_t bytes);
    Turn(const Turn &) = delete;
    Turn &operator=(const Turn &) = delete;
    ~Turn();

  private:
    std::unique_lock<std::mutex> lock;
  };

private:
  std::mutex mutex;
  std::atomic<size_t> waitingBytes = 0;
};

} // namespace mlac::serve
