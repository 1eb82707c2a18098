#include "runtime/schedule/Sizing.h"

#include "test/unit/Refuses.h"

namespace mlac {
namespace {

/// The sizes of DeepSeek-Coder-V2-Lite AWQ on CUDA. test/e2e/test_scheduler.py watches the compiler's own.
Plan v2Lite() {
  Plan plan = {102400, 163840, {}, 9'224'300'800, {{31104}}, {}, {}};
  for (const auto &[tokens, mebibytes] : std::map<int, int>{{1, 11}, {16, 11}, {128, 16}, {1024, 63}, {8192, 497}})
    plan.programs.push_back({"", tokens, std::nullopt, mebibytes * kMiB, std::vector<Launch>(450)});
  return plan;
}

DeviceMemory gpu(int64_t freeBytes) { return {"GPU", freeBytes, true}; }

int64_t totalBytes(const EngineSizes &sizes) {
  const Plan plan = v2Lite();
  return plan.weightBytes + sizes.workingBytes(plan) + sizes.cacheBytes(plan);
}

constexpr int64_t kCap = 10 * kGiB + 512 * kMiB;
/// What a card of 12 GB has left beside a CUDA context and a desktop.
constexpr int64_t kSmallCard = 11 * kGiB;

TEST(Sizing, V2LiteServes32768TokensWithinTheCapAndOnASmallCard) {
  for (const SchedulerOptions &options : {SchedulerOptions{0, kCap}, {32768, kCap}, {}, {32768}}) {
    const EngineSizes sizes = fitServer(v2Lite(), gpu(kSmallCard), options);
    EXPECT_GE(sizes.context, 32768);
    EXPECT_GE(sizes.cacheTokens, sizes.context);
    EXPECT_EQ(sizes.stepTokens, 8192);
    EXPECT_LE(totalBytes(sizes), options.memoryBytes > 0 ? kCap : kSmallCard - 400 * kMiB);
  }
}

TEST(Sizing, OffloadedExpertsShareWhatTheStepsLeave) {
  Plan plan = v2Lite();
  plan.weightBytes = kGiB;
  plan.offload.pools = {{64, 6, {{0, 1, 5 * kMiB, 5 * kMiB}}, std::vector<std::vector<int64_t>>(26)}};
  plan.programs[3].streams = plan.programs[4].streams = true;
  const auto fit = [&](int64_t cap, int64_t askedBytes) {
    return fitServer(plan, {"GPU", 79 * kGiB, true, askedBytes, askedBytes == 0}, {.memoryBytes = cap});
  };
  const EngineSizes byDefault = fit(6 * kGiB, 0);
  EXPECT_TRUE(byDefault.streams(plan));
  EXPECT_NEAR(byDefault.cacheBytes(plan), (5 * kGiB - byDefault.workingBytes(plan)) / 4.0, 4 * kMiB);
  const EngineSizes asked = fit(6 * kGiB, 2 * kGiB);
  EXPECT_NEAR(asked.cacheBytes(plan), 3 * kGiB - asked.workingBytes(plan), 4 * kMiB);
  EXPECT_FALSE(fit(kGiB + 600 * kMiB, 0).streams(plan));
  EXPECT_THAT([&] { fit(6 * kGiB, 5 * kGiB); }, refuses("--gpu-experts asks for 5.00 GiB"));
}

TEST(Sizing, EveryCapIsKeptAndUsed) {
  const Plan plan = v2Lite();
  for (int64_t cap = plan.weightBytes + 14 * kMiB; cap < 16 * kGiB; cap += 37 * kMiB) {
    const EngineSizes sizes = fitServer(plan, gpu(79 * kGiB), {.memoryBytes = cap});
    EXPECT_LE(totalBytes(sizes), cap);
    EXPECT_GT(totalBytes(sizes) + kPageTokens * plan.cacheBytesPerToken(), cap);
    EXPECT_EQ(sizes.context, std::min<int64_t>(sizes.cacheTokens, plan.maxContext));
  }
}

TEST(Sizing, TheDefaultLeavesHeadroom) {
  const EngineSizes sizes = fitServer(v2Lite(), gpu(79 * kGiB), {});
  EXPECT_EQ(sizes.context, 163840);
  EXPECT_THAT(totalBytes(sizes), testing::AllOf(testing::Gt(70 * kGiB), testing::Lt(73 * kGiB)));
}

TEST(Sizing, ACapPastTheFreeMemoryLeavesRoomForGraphs) {
  EXPECT_LT(totalBytes(fitServer(v2Lite(), gpu(kSmallCard), {.memoryBytes = 24 * kGiB})), kSmallCard - 256 * kMiB);
}

TEST(Sizing, StepsShrinkBeforeAContextIsRefused) {
  EXPECT_LE(fitServer(v2Lite(), gpu(kSmallCard), {60000, kCap}).stepTokens, 1024);
  EXPECT_THAT([] { fitServer(v2Lite(), gpu(kSmallCard), {70000, kCap}); },
              refuses("the context is too large for --gpu-memory 10.50 GiB: 70,016 tokens need 2.03 GiB"));
}

TEST(Sizing, ACpuTakesOnlyAShareOfItsMemory) {
  const Plan plan = v2Lite();
  for (const int64_t free : {kGiB, 4 * kGiB, 256 * kGiB}) {
    const EngineSizes sizes = fitServer(plan, {"CPU", free, false}, {});
    EXPECT_LE(totalBytes(sizes) - plan.weightBytes, std::min(free / 4, 4 * kGiB));
    EXPECT_GE(sizes.context, 4096);
  }
}

TEST(Sizing, AWindowNeedsNoMoreMemoryForALongerContext) {
  Plan plan = v2Lite();
  plan.cacheGroups = {{31104, 1, 1024}};
  const EngineSizes served = fitServer(plan, gpu(kSmallCard), {});
  EXPECT_EQ(served.context, plan.maxContext);
  EXPECT_LT(plan.weightBytes + served.workingBytes(plan) + served.cacheBytes(plan), kSmallCard);

  plan.cacheGroups.insert(plan.cacheGroups.begin(), {64});
  for (const int context : {8192, 131072}) {
    const Workload workload = {2, context, 512};
    const PageCounts pages = fitWorkloads(plan, gpu(kSmallCard), {&workload, 1}).pages;
    EXPECT_EQ(pages[0], 2 * context / kPageTokens);
    EXPECT_EQ(pages[1], 2 * ((1024 + 512) / kPageTokens + 1));
  }
}

/// One layer in three keeps every token.
Plan windowed() { return {384, 32768, {}, kMiB, {{1024}, {2048, 1, 1024}}, {}, {{"", 256, std::nullopt, kMiB, {}}}}; }

TEST(Sizing, WindowsGetAsManyPagesAsTheOthersWhereTheCacheIsOneContext) {
  for (const SchedulerOptions &options : {SchedulerOptions{.cacheTokens = 32768}, {32768, 0, 32768}}) {
    const PageCounts pages = fitServer(windowed(), gpu(kSmallCard), options).pages;
    EXPECT_EQ(pages[0], 512);
    EXPECT_EQ(pages[1], 512);
  }
}

TEST(Sizing, SpareWindowsYieldToAContextThatIsAskedFor) {
  const EngineSizes sizes = fitServer(windowed(), gpu(kSmallCard), {32768, 40 * kMiB});
  EXPECT_EQ(sizes.cacheTokens, 32768);
  EXPECT_EQ(sizes.pages[1], 45); // the 5.6 MiB that are left
}

TEST(Sizing, WindowsKeepEveryCapAndLeaveMostOfTheReportedTokens) {
  const Plan plan = windowed();
  for (int64_t cap = 16 * kMiB; cap < 4 * kGiB; cap += cap / 7) {
    const EngineSizes sizes = fitServer(plan, gpu(kSmallCard), {.memoryBytes = cap});
    const int64_t room = cap - plan.weightBytes - sizes.workingBytes(plan);
    const int64_t reported = plan.cacheTokensIn(room);
    EXPECT_LE(sizes.cacheBytes(plan), room);
    EXPECT_LE(sizes.cacheTokens, reported);
    EXPECT_GE(sizes.cacheTokens, cap >= 512 * kMiB ? reported * 3 / 4 : reported / 3) << cap;
    EXPECT_GE(sizes.pages[1], std::min<int64_t>(int64_t{4} * sizes.sequences, sizes.pages[0] / 2)) << cap;
  }
}

TEST(Sizing, RefusalsNameTheirCause) {
  Plan plan = v2Lite();
  const auto fitting = [&](int64_t free, SchedulerOptions options) {
    return [&, free, options] { fitServer(plan, gpu(free), options); };
  };
  EXPECT_THAT(fitting(8 * kGiB, {}), refuses("the model is too large for the GPU, which has 8.00 GiB free"));
  EXPECT_THAT(fitting(79 * kGiB, {0, 8 * kGiB}), refuses("the model is too large for --gpu-memory 8.00 GiB"));
  EXPECT_THAT(fitting(kSmallCard, {0, 0, 1'000'000}), refuses("the cache is too large"));
  EXPECT_THAT(fitting(kSmallCard, {200, 0, 128}), refuses("a context of 200 tokens does not fit a cache of 128"));
  plan.maxContext = 2048;
  plan.contextKey = "index_topk";
  EXPECT_THAT(fitting(kSmallCard, {2049}), refuses("the model's limit of 2048, its index_topk"));
}

} // namespace
} // namespace mlac
