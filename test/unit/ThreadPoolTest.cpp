#include "runtime/devices/cpu/ThreadPool.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include <unistd.h>

namespace mlac {
namespace {

using namespace std::chrono_literals;

TEST(ThreadPool, EachBlockOfEachLaunchRunsOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.threads(), threads);
    for (int launch = 0; launch < 100; ++launch) {
      const int blocks = launch % 10; // none, one, and both fewer and more than the threads
      std::vector<int> calls(blocks); // only the pool orders these
      pool.run(blocks, [&](int block) { ++calls.at(block); });
      ASSERT_EQ(std::count(calls.begin(), calls.end(), 1), blocks) << threads << " threads, launch " << launch;
    }
  }
}

TEST(ThreadPool, SleepingWorkersAllJoinALaunchAndAreWaitedFor) {
  constexpr int kThreads = 3;
  ThreadPool pool(kThreads);
  std::this_thread::sleep_for(20ms); // far longer than they spin
  const auto caller = std::this_thread::get_id();
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  std::atomic<int> started = 0;
  std::atomic<int> metTheOthers = 0;
  pool.run(kThreads, [&](int) {
    ++started;
    while (started < kThreads && std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();
    if (std::this_thread::get_id() != caller)
      std::this_thread::sleep_for(20ms);
    metTheOthers += started == kThreads ? 1 : 0;
  });
  EXPECT_EQ(metTheOthers, kThreads);
}

/// The state of a thread of this process: 'R' while it runs or could run, and 'S' while it sleeps.
char stateOf(pid_t thread) {
  std::string line;
  std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), line);
  return line.at(line.rfind(')') + 2);
}

TEST(ThreadPool, IdleWorkersSleep) {
  ThreadPool pool(2);
  std::atomic<pid_t> worker = 0;
  const pid_t caller = gettid();
  pool.run(2, [&](int) {
    if (gettid() != caller)
      worker = gettid();
    while (worker == 0)
      std::this_thread::yield();
  });
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (stateOf(worker) != 'S' && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(1ms);
  EXPECT_EQ(stateOf(worker), 'S');
}

TEST(ThreadPool, OthersTakeTheBlocksOfAThreadThatIsHeldUp) {
  constexpr int kBlocks = 30;
  ThreadPool pool(3);
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  std::atomic<int> others = 0;
  int othersMeanwhile = 0;
  pool.run(kBlocks, [&](int block) {
    if (block != 0) {
      ++others;
      return;
    }
    while (others < kBlocks - 1 && std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();
    othersMeanwhile = others;
  });
  EXPECT_EQ(othersMeanwhile, kBlocks - 1);
}

} // namespace
} // namespace mlac
