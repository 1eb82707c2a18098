#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace mlac {

/// Shares out the blocks of one launch after another. Between launches the workers spin briefly, then sleep.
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
  void serve();
  void drain();
  void stop();

  const std::function<void(int)> *job = nullptr; ///< null tells the workers to leave
  int jobBlocks = 0;
  std::atomic<int> nextBlock = 0;
  std::atomic<uint32_t> busyWorkers = 0;
  std::atomic<uint32_t> round = 0;
  std::vector<std::jthread> workers;
};

} // namespace mlac
