#include "runtime/devices/cpu/ThreadPool.h"

#include "runtime/devices/cpu/LargeStack.h"

#include <chrono>

namespace mlac {
namespace {

/// Leaves the core to its other thread for a moment, without a system call.
void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

/// A launch usually follows the last within microseconds, and waking from sleep takes tens of them. In a sandbox even a
/// yield takes several.
void waitForChange(const std::atomic<uint32_t> &value, uint32_t old) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (value == old && std::chrono::steady_clock::now() < start + 100us)
    relax();
  while (value == old && std::chrono::steady_clock::now() < start + 1ms)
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
  isStopping = true;
  ++round;
  round.notify_all();
}

std::optional<int> ThreadPool::Share::take(bool isOwner) {
  const auto blockOf = [&](int64_t word) -> std::optional<int> {
    const int first = static_cast<int>(word), end = static_cast<int>(word >> 32);
    return first < end ? std::optional(isOwner ? first : end - 1) : std::nullopt;
  };
  // Looking first leaves the line of a finished share in every thread's cache.
  return blockOf(ends) ? blockOf(ends.fetch_add(isOwner ? 1 : -(int64_t{1} << 32))) : std::nullopt;
}

void ThreadPool::drain(int thread) {
  uint32_t finished = 0;
  for (size_t turn = 0; turn < shares.size(); ++turn) {
    Share &share = shares[(thread + turn) % shares.size()];
    while (const std::optional<int> block = share.take(/*isOwner=*/turn == 0)) {
      (*job)(*block);
      ++finished;
    }
  }
  if (finished > 0 && unfinishedBlocks.fetch_sub(finished) == finished)
    unfinishedBlocks.notify_one();
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = 0;;) {
    waitForChange(round, seen);
    seen = round;
    if (isStopping)
      return;
    withLargeStack([&] { drain(thread); });
  }
}

void ThreadPool::run(int blocks, const std::function<void(int)> &work) {
  if (blocks <= 1) {
    if (blocks == 1)
      withLargeStack([&] { work(0); });
    return;
  }
  job = &work;
  unfinishedBlocks = blocks;
  for (int64_t thread = 0; thread < threads(); ++thread)
    shares[thread].assign(blocks * thread / threads(), blocks * (thread + 1) / threads());
  ++round;
  round.notify_all();
  withLargeStack([&] { drain(0); });
  for (uint32_t left = unfinishedBlocks; left != 0; left = unfinishedBlocks)
    waitForChange(unfinishedBlocks, left);
}

} // namespace mlac
