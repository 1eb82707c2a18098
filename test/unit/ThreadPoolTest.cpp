#include "runtime/cpu/ThreadPool.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>

namespace mlac {
namespace {

using namespace std::chrono_literals;

TEST(ThreadPool, EachBlockOfEachLaunchRunsOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.threads(), threads);
    for (int launch = 0; launch < 100; ++launch) {
      const int blocks = launch % 10; // none, one, and both fewer and more than the threads
      std::vector<std::atomic<int>> calls(blocks);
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

} // namespace
} // namespace mlac
