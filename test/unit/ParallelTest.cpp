#include "support/Parallel.h"

#include "test/unit/Refuses.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include <sched.h>

namespace mlac {
namespace {

using namespace std::chrono_literals;

TEST(ParallelFor, EachIndexRunsOnce) {
  for (const int threads : {1, 4})
    for (const int count : {0, 1, 3, 1000}) {
      std::vector<std::atomic<int>> calls(count);
      parallelFor(count, threads, [&](int64_t index, int) { ++calls.at(index); });
      EXPECT_EQ(std::count(calls.begin(), calls.end(), 1), count) << threads << " threads";
    }
}

TEST(ParallelFor, CallsThatOverlapHaveDifferentThreadNumbers) {
  constexpr int kThreads = 3;
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  std::atomic<int> started = 0;
  std::vector<int> numbers(kThreads);
  parallelFor(kThreads, kThreads, [&](int64_t index, int thread) {
    numbers[index] = thread;
    ++started;
    while (started < kThreads && std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();
  });
  EXPECT_THAT(numbers, testing::UnorderedElementsAre(0, 1, 2));
}

TEST(ParallelFor, AnotherThreadsErrorStopsTheWorkAndReachesTheCaller) {
  constexpr int kCount = 10'000;
  std::atomic<int> calls = 0;
  const auto work = [&](int64_t, int thread) {
    ++calls;
    if (thread != 0)
      fail("the disk is full");
    std::this_thread::sleep_for(1ms);
  };
  EXPECT_THAT([&] { parallelFor(kCount, 2, work); }, refuses("the disk is full"));
  EXPECT_LT(calls, kCount);
}

TEST(AvailableThreads, FollowsTheAffinity) {
  // On a thread of its own, so that the other tests keep their processors.
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(availableThreads(), 1);
  }).join();
}

TEST(AvailableThreads, IsTheLesserOfAffinityAndQuota) {
  EXPECT_EQ(availableThreads(1), 1);
  EXPECT_EQ(availableThreads(100'000), availableThreads(std::nullopt));
}

} // namespace
} // namespace mlac
