#include "runtime/cpu/ThreadPool.h"

#include <chrono>

namespace mlac {
namespace {

/// A launch usually follows the last within microseconds, and waking from sleep takes tens of them.
void waitForChange(const std::atomic<uint32_t> &value, uint32_t old) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (value == old && std::chrono::steady_clock::now() < deadline)
    std::this_thread::yield();
  value.wait(old);
}

} // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int i = 1; i < threads; ++i)
      workers.emplace_back([this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  job = nullptr;
  ++round;
  round.notify_all();
}

void ThreadPool::drain() {
  for (int block = nextBlock++; block < jobBlocks; block = nextBlock++)
    (*job)(block);
}

void ThreadPool::serve() {
  for (uint32_t seen = 0;; ++seen) {
    waitForChange(round, seen);
    if (!job)
      return;
    drain();
    if (--busyWorkers == 0)
      busyWorkers.notify_one();
  }
}

void ThreadPool::run(int blocks, const std::function<void(int)> &work) {
  job = &work;
  jobBlocks = blocks;
  nextBlock = 0;
  if (blocks > 1) {
    busyWorkers = workers.size();
    ++round;
    round.notify_all();
  }
  drain();
  for (uint32_t busy = busyWorkers; busy != 0; busy = busyWorkers)
    waitForChange(busyWorkers, busy);
}

} // namespace mlac
