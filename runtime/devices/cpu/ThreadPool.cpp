#include "runtime/devices/cpu/ThreadPool.h"

#include "runtime/devices/cpu/LargeStack.h"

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

ThreadPool::ThreadPool(int threads) : shares(threads) {
  try {
    for (int i = 1; i < threads; ++i)
      workers.emplace_back([this, i] { serve(i); });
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

void ThreadPool::drain(int thread) {
  for (size_t turn = 0; turn < shares.size(); ++turn) {
    Share &share = shares[(thread + turn) % shares.size()];
    // Looking first leaves the line of a finished share in every thread's cache.
    if (share.next < share.end)
      for (int block = share.next++; block < share.end; block = share.next++)
        (*job)(block);
  }
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = 0;; ++seen) {
    waitForChange(round, seen);
    if (!job)
      return;
    withLargeStack([&] { drain(thread); });
    if (--busyWorkers == 0)
      busyWorkers.notify_one();
  }
}

void ThreadPool::run(int blocks, const std::function<void(int)> &work) {
  if (blocks <= 1) {
    if (blocks == 1)
      withLargeStack([&] { work(0); });
    return;
  }
  job = &work;
  for (int64_t thread = 0; thread < threads(); ++thread) {
    shares[thread].next.store(static_cast<int>(blocks * thread / threads()), std::memory_order_relaxed);
    shares[thread].end = static_cast<int>(blocks * (thread + 1) / threads());
  }
  busyWorkers = workers.size();
  ++round;
  round.notify_all();
  withLargeStack([&] { drain(0); });
  for (uint32_t busy = busyWorkers; busy != 0; busy = busyWorkers)
    waitForChange(busyWorkers, busy);
}

} // namespace mlac
