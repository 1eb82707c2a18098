#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

namespace mlac {

/// Shares out the blocks of one launch after another. Each thread starts on its own run of neighbouring blocks, whose
/// weights are neighbours too, and then helps with the others'. Between launches the workers spin briefly, then sleep.
/// A launch ends with its last block, and does not wait for a worker that took none.
class ThreadPool {
public:
  /// The calling thread counts as one of `threads`.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool &) = delete;
  ThreadPool &operator=(const ThreadPool &) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers.size()) + 1; }
  /// Returns when `work` has been called for each block. It must not throw.
  void run(int blocks, const std::function<void(int)> &work);

private:
  /// The blocks that are left of one thread's run, in a cache line of their own. Both ends are in one word, so a thread
  /// that is late for a launch either finds nothing or takes a block of the next.
  class alignas(64) Share {
  public:
    void assign(int64_t first, int64_t end) { ends.store(end << 32 | first, std::memory_order_release); }
    /// Its owner takes from the front, and the others from the back, which leaves the owner's stream whole.
    std::optional<int> take(bool isOwner);

  private:
    std::atomic<int64_t> ends = 0;
  };

  void serve(int thread);
  void drain(int thread);
  void stop();

  const std::function<void(int)> *job = nullptr;
  std::vector<Share> shares;
  std::atomic<bool> isStopping = false;
  alignas(64) std::atomic<uint32_t> round = 0;
  alignas(64) std::atomic<uint32_t> unfinishedBlocks = 0;
  std::vector<std::jthread> workers;
};

} // namespace mlac
