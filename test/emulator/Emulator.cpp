#include "test/emulator/Emulator.h"

#include <boost/context/fiber.hpp>

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <iostream>
#include <memory>
#include <utility>
#include <vector>

namespace mlac::emulator {
namespace {

constexpr size_t kStackBytes = size_t{64} << 10, kMaxSharedBytes = size_t{227} << 10, kMaxThreads = 1024;
constexpr int kPoison = 0xff, kMaxIdleTurns = 1 << 20;

struct PendingCopy {
  void *to;
  const void *from;
  int size, bytesRead;
  int64_t commit; ///< how many commits came before it
};

struct Thread {
  boost::context::fiber fiber;
  std::deque<PendingCopy> copies;
  int64_t commits = 0;
};

struct Warp {
  std::array<void *, kLanes> operands = {};
  void (*combine)(void *const *) = nullptr;
  int arrived = 0;
};

/// Stacks are reused from block to block. Each starts at another cache set.
struct StackAt {
  size_t thread;

  boost::context::stack_context allocate() const {
    constexpr size_t kPitch = kStackBytes + 320;
    static const auto memory = std::make_unique_for_overwrite<char[]>(kMaxThreads * kPitch);
    boost::context::stack_context stack;
    stack.size = kStackBytes;
    stack.sp = memory.get() + (thread + 1) * kPitch;
    return stack;
  }
  void deallocate(boost::context::stack_context &) const {}
};

struct Machine {
  int block = 0, current = 0, running = 0;
  int idleTurns = 0; ///< polls since the last warp operation
  size_t sharedBytes = 0;
  std::vector<Thread> threads{kMaxThreads};
  std::array<Warp, kMaxThreads / kLanes> warps;
  std::deque<int> ready, atBarrier; ///< `ready` is a stack, so a warp that has met goes on at once
  boost::context::fiber scheduler;
  alignas(1024) std::array<unsigned char, kMaxSharedBytes + 1024> shared = {};
} machine;

[[noreturn]] void fault(const char *what) {
  std::cerr << "emulator: block " << machine.block << ", thread " << machine.current << ": " << what << '\n';
  std::abort();
}

void suspend() { machine.scheduler = std::move(machine.scheduler).resume(); }

void runBlock(int threads, const std::function<void()> &kernel) {
  std::memset(machine.shared.data(), kPoison, machine.sharedBytes + 1024);
  machine.running = threads;
  // Odd blocks start from the other end, so that a missing barrier shows whichever way it points.
  for (int i = 0; i < threads; ++i) {
    const int index = machine.block % 2 == 0 ? i : threads - 1 - i;
    Thread &thread = machine.threads[index];
    thread.copies.clear();
    thread.fiber = {std::allocator_arg, StackAt{static_cast<size_t>(index)}, [&](boost::context::fiber &&scheduler) {
                      machine.scheduler = std::move(scheduler);
                      kernel();
                      --machine.running;
                      return std::move(machine.scheduler);
                    }};
    machine.ready.push_back(index);
  }
  while (machine.running > 0) {
    if (machine.ready.empty() && std::ssize(machine.atBarrier) != threads)
      fault("some threads wait at a barrier or in a warp operation that others never reach");
    if (machine.ready.empty())
      machine.ready.swap(machine.atBarrier);
    machine.current = machine.ready.back();
    machine.ready.pop_back();
    boost::context::fiber &fiber = machine.threads[machine.current].fiber;
    fiber = std::move(fiber).resume();
  }
  for (size_t i = machine.sharedBytes; i < machine.sharedBytes + 1024; ++i)
    if (machine.shared[i] != kPoison)
      fault("a store went past the end of shared memory");
}

} // namespace

void launch(int blocks, int threads, size_t sharedBytes, const std::function<void()> &kernel) {
  if (blocks < 1 || threads < 1 || threads % kLanes != 0 || std::cmp_greater(threads, kMaxThreads) ||
      sharedBytes > kMaxSharedBytes)
    fault("no GPU takes this launch");
  machine.sharedBytes = sharedBytes;
  for (machine.block = blocks - 1; machine.block >= 0; --machine.block)
    runBlock(threads, kernel);
}

int threadIndex() { return machine.current; }
int blockIndex() { return machine.block; }
void *sharedMemory() { return machine.shared.data(); }

void syncBlock() {
  machine.atBarrier.push_back(machine.current);
  suspend();
}

void letOthersRun() {
  if (++machine.idleTurns > kMaxIdleTurns)
    fault("the threads poll for something that never comes");
  machine.ready.push_front(machine.current);
  suspend();
}

void collective(void *operands, void (*combine)(void *const *)) {
  machine.idleTurns = 0;
  Warp &warp = machine.warps[machine.current / kLanes];
  if (warp.arrived > 0 && warp.combine != combine)
    fault("the lanes of a warp are in different operations");
  warp.combine = combine;
  warp.operands[machine.current % kLanes] = operands;
  if (++warp.arrived < kLanes) {
    suspend();
    return;
  }
  warp.arrived = 0;
  combine(warp.operands.data());
  for (int thread = machine.current / kLanes * kLanes, end = thread + kLanes; thread < end; ++thread)
    if (thread != machine.current)
      machine.ready.push_back(thread);
}

void checkShared(const void *address, int size) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(machine.shared.data());
  if (offset > machine.sharedBytes || offset + size > machine.sharedBytes || offset % size != 0)
    fault("an access to shared memory is out of range or misaligned");
}

void copyAsync(void *to, const void *from, int size, int bytesRead) {
  checkShared(to, size);
  if (reinterpret_cast<uintptr_t>(from) % size != 0 || bytesRead < 0 || bytesRead > size)
    fault("an asynchronous copy has a misaligned source or an impossible size");
  std::memset(to, kPoison, size);
  Thread &thread = machine.threads[machine.current];
  thread.copies.push_back({to, from, size, bytesRead, thread.commits});
}

void commitCopies() { ++machine.threads[machine.current].commits; }

void awaitCopies(int pending) {
  Thread &thread = machine.threads[machine.current];
  for (; !thread.copies.empty() && thread.copies.front().commit < thread.commits - pending; thread.copies.pop_front()) {
    const PendingCopy &copy = thread.copies.front();
    std::memset(copy.to, 0, copy.size);
    std::memcpy(copy.to, copy.from, copy.bytesRead);
  }
}

} // namespace mlac::emulator
