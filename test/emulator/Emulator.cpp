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

using Fiber = boost::context::fiber;

constexpr size_t kStackBytes = size_t{64} << 10, kMaxSharedBytes = size_t{227} << 10, kMaxThreads = 1024;
constexpr int kPoison = 0xff, kMaxIdleTurns = 1 << 20;

struct PendingCopy {
  void *to;
  const void *from;
  int size, bytesRead;
  int64_t commit; ///< how many commits came before it
};

struct Thread {
  Fiber fiber; ///< only while it waits
  std::deque<PendingCopy> copies;
  int64_t commits = 0;
};

struct Warp {
  std::array<void *, kLanes> operands = {};
  void (*combine)(void *const *) = nullptr;
  int arrived = 0;
};

/// Each stack starts at another cache set.
struct StackAt {
  size_t index;

  boost::context::stack_context allocate() const {
    constexpr size_t kPitch = kStackBytes + 320;
    static const auto memory = std::make_unique_for_overwrite<char[]>(kMaxThreads * kPitch);
    boost::context::stack_context stack;
    stack.size = kStackBytes;
    stack.sp = memory.get() + (index + 1) * kPitch;
    return stack;
  }
  void deallocate(boost::context::stack_context &) const {}
};

/// Switching fibers is most of the cost. So a thread that waits hands over straight to the next, and the fiber of one
/// that ends goes on as the next, if that has not begun.
struct Machine {
  const std::function<void()> *kernel = nullptr;
  int block = 0, blockThreads = 0, current = 0, running = 0;
  int idleTurns = 0; ///< polls since the last warp operation
  size_t sharedBytes = 0;
  std::vector<Thread> threads{kMaxThreads};
  std::array<Warp, kMaxThreads / kLanes> warps;
  std::deque<int> ready, atBarrier; ///< `ready` is a stack, so a warp that has met goes on at once
  Fiber host;
  std::vector<Fiber> spares;
  size_t fibersMade = 0;
  Fiber *parking = nullptr; ///< for the fiber that is handing over, which only its successor gets hold of
  alignas(1024) std::array<unsigned char, kMaxSharedBytes + 1024> shared = {};
};

// Its fibers never end, and must not be unwound at exit.
[[clang::no_destroy]] Machine machine;

void switchTo(Fiber next, Fiber &parking) {
  machine.parking = &parking;
  Fiber previous = std::move(next).resume();
  *machine.parking = std::move(previous);
}

void chooseThread() {
  if (machine.ready.empty()) {
    if (std::ssize(machine.atBarrier) != machine.blockThreads)
      fault("some threads wait at a barrier or in a warp operation that others never reach");
    machine.ready.swap(machine.atBarrier);
  }
  machine.current = machine.ready.back();
  machine.ready.pop_back();
}

Fiber runThreads(Fiber &&previous) {
  *machine.parking = std::move(previous);
  while (true) {
    (*machine.kernel)();
    if (--machine.running > 0)
      chooseThread();
    if (Fiber &next = machine.running > 0 ? machine.threads[machine.current].fiber : machine.host)
      switchTo(std::move(next), machine.spares.emplace_back());
  }
}

Fiber takeCurrentFiber() {
  if (Fiber &own = machine.threads[machine.current].fiber)
    return std::move(own);
  if (machine.spares.empty())
    return {std::allocator_arg, StackAt{machine.fibersMade++}, runThreads};
  Fiber spare = std::move(machine.spares.back());
  machine.spares.pop_back();
  return spare;
}

void suspend() {
  const int waiting = machine.current;
  chooseThread();
  if (machine.current != waiting)
    switchTo(takeCurrentFiber(), machine.threads[waiting].fiber);
}

void runBlock() {
  std::memset(machine.shared.data(), kPoison, machine.sharedBytes + 1024);
  machine.running = machine.blockThreads;
  // Odd blocks start from the other end, so that a missing barrier shows whichever way it points.
  for (int i = 0; i < machine.blockThreads; ++i) {
    const int index = machine.block % 2 == 0 ? i : machine.blockThreads - 1 - i;
    machine.threads[index].copies.clear();
    machine.ready.push_back(index);
  }
  chooseThread();
  switchTo(takeCurrentFiber(), machine.host);
  for (size_t i = machine.sharedBytes; i < machine.sharedBytes + 1024; ++i)
    if (machine.shared[i] != kPoison)
      fault("a store went past the end of shared memory");
}

} // namespace

void fault(const char *what) {
  std::cerr << "emulator: block " << machine.block << ", thread " << machine.current << ": " << what << '\n';
  std::abort();
}

void launch(int blocks, int threads, size_t sharedBytes, const std::function<void()> &kernel) {
  if (blocks < 1 || threads < 1 || threads % kLanes != 0 || std::cmp_greater(threads, kMaxThreads) ||
      sharedBytes > kMaxSharedBytes)
    fault("no GPU takes this launch");
  machine.kernel = &kernel;
  machine.blockThreads = threads;
  machine.sharedBytes = sharedBytes;
  for (machine.block = blocks - 1; machine.block >= 0; --machine.block)
    runBlock();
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

void copyBulk(void *to, const void *from, int bytes) {
  if (reinterpret_cast<uintptr_t>(from) % 16 != 0 || bytes % 16 != 0 || bytes <= 0)
    fault("a bulk copy has a misaligned source or an impossible size");
  checkShared(to, 16);
  checkShared(static_cast<char *>(to) + bytes - 16, 16);
  std::memcpy(to, from, bytes);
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
