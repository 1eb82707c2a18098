#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace mlac {

/// Shares out the blocks of one launch after another. Each thread starts on its own run of neighbouring blocks, whose
/// weights are neighbours too, and then helps with the others'. Between launches the workers spin briefly, then sleep.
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
  /// The blocks that are left of one thread's run, in a cache line of their own.
  struct alignas(64) Share {
    std::atomic<int> next = 0;
    int end = 0;
  };

  void serve(int thread);
  void drain(int thread);
  void stop();

  const std::function<void(int)> *job = nullptr; ///< null tells the workers to leave
  std::vector<Share> shares;
  std::atomic<uint32_t> busyWorkers = 0;
  std::atomic<uint32_t> round = 0;
  std::vector<std::jthread> workers;
};

} // namespace mlac
