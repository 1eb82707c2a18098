#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <stop_token>

namespace mlac::serve {

/// Parsing and tokenising take many times a body's size in memory, and a whole core. So large bodies take turns.
class LargeBodies {
public:
  /// A small body's turn comes at once, and keeps nobody waiting.
  class Turn {
  public:
    /// Refuses where too much is waiting already. After a `stop` it leaves the line, and fails.
    Turn(LargeBodies &line, size_t bytes, const std::stop_token &stop);
    Turn(const Turn &) = delete;
    Turn &operator=(const Turn &) = delete;
    ~Turn();

  private:
    LargeBodies *line = nullptr; ///< none for a small body
  };

private:
  std::mutex mutex;
  std::condition_variable_any moved;
  std::list<size_t> sizes; ///< the first has its turn
};

} // namespace mlac::serve
