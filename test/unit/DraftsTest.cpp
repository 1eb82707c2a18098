#include "test/unit/BatcherRig.h"

#include <gmock/gmock.h>

namespace mlac {
namespace {

using testing::ElementsAre;

constexpr DraftOptions kLookup = {DraftOptions::Source::Lookup};

/// Its answer is token 5 over and over.
Job monotonous(std::vector<int> prompt, int maxTokens) {
  return {std::move(prompt), maxTokens, {.logitBias = {{5, 100.0F}}}};
}

/// A job that keeps to few tokens, so that it often repeats itself.
Job repetitiveJob(std::mt19937 &random, int context) {
  Job job = randomJob(random, context);
  job.sampling.logitBias = {{1, 6.0F}, {2, 4.0F}};
  job.sampling.frequencyPenalty = random() % 2 == 0 ? 0.02F : 0;
  job.sampling.repetitionPenalty = random() % 3 == 0 ? 1.1F : 1;
  if (random() % 3 == 0)
    job.constraint = std::make_shared<FakeConstraint>();
  if (random() % 5 == 0)
    job.stopsAfter = [](int token) { return token == 2; };
  if (random() % 5 == 0)
    job.sampling = {.temperature = 1, .seed = 1};
  return job;
}

TEST(Drafts, ChangeNoAnswerInAnyMixOfJobsAndCacheGroups) {
  const std::vector<std::vector<CacheGroup>> models = {
      {{}}, {{.window = 2}}, {{}, {.window = 64}, {.window = 130}}, {{.tokensPerRow = 2}, {.window = 40}}};
  for (int seed = 0; const std::vector<CacheGroup> &groups : models) {
    SchedulerCounters all;
    for (const int stepTokens : {7, 64, 100, 256}) {
      SCOPED_TRACE(++seed);
      std::mt19937 random(seed);
      ExecutorLimits limits = limitsWith(groups, 384, stepTokens, seed % 4);
      limits.tokenCost = 0.1F;
      limits.threads = 2;
      Rig rig(limits, {.maxRunning = 6, .drafts = seed % 2 == 0 ? kLookup : DraftOptions()});
      for (int turn = 0; turn < 20 && !HasFailure(); ++turn) {
        rig.add(repetitiveJob(random, 384));
        rig.run(static_cast<int>(random() % 2 * (random() % 20)));
      }
      rig.finish();
      const SchedulerCounters counters = rig.batcher.counters();
      all.preemptions += counters.preemptions;
      all.cachedPromptTokens += counters.cachedPromptTokens;
      all.draftedTokens += counters.draftedTokens;
      all.acceptedTokens += counters.acceptedTokens;
    }
    EXPECT_GT(all.preemptions, 0) << seed;
    EXPECT_GT(all.cachedPromptTokens, 0) << seed;
    EXPECT_GT(all.acceptedTokens, 200) << seed;
    EXPECT_GT(all.draftedTokens - all.acceptedTokens, 200) << seed;
  }
}

/// What lookup guesses after these tokens.
std::vector<int> guessesAfter(const std::vector<int> &tokens) {
  std::unique_ptr<DraftMemory> memory;
  DraftRequest request = {tokens, nullptr, &memory, 7};
  Drafter::make(kLookup)->propose({&request, 1}, DraftStakes::of(kLookup, 1, 1));
  return request.guesses;
}

TEST(Drafts, LookupFollowsTheLongestMatchAndGoesFurtherAfterALongerOne) {
  EXPECT_THAT(guessesAfter({1, 2, 3}), ElementsAre());
  EXPECT_THAT(guessesAfter({3, 7, 8, 3, 9, 8, 1, 3}), ElementsAre(9, 8));
  EXPECT_THAT(guessesAfter({1, 2, 3, 4, 5, 6, 7, 8, 9, 2, 3, 0, 1, 2, 3}), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(guessesAfter({1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2}), ElementsAre(1, 2, 1, 2, 1, 2, 1));
}

TEST(Drafts, StopAtTheLimitsOfTheJobAndOfTheOption) {
  Rig rig(fakeLimits(2), {.drafts = {DraftOptions::Source::Lookup, 4}});
  rig.add(monotonous(std::vector(120, 5), 8));
  EXPECT_THAT(rig.step(), ElementsAre(120));
  EXPECT_THAT(rig.step(), ElementsAre(5));
  EXPECT_THAT(rig.step(), ElementsAre(2));
  rig.finish();
  EXPECT_EQ(rig.batcher.counters().draftedTokens, 5);
  EXPECT_EQ(rig.batcher.counters().acceptedTokens, 5);

  Job ending = monotonous({1, 2, 3, 4, 5, 6, 7, 9, 8, 1, 2, 3, 4}, 20);
  ending.endTokens = {9};
  rig.add(ending);
  rig.step();
  EXPECT_THAT(rig.step(), ElementsAre(3));
  rig.finish();
}

TEST(Drafts, TakeNoPageThatIsNotSpare) {
  Rig rig(fakeLimits(2), {.drafts = kLookup});
  rig.add(monotonous(std::vector(60, 5), 40));
  rig.add({text(1, 1), 30});
  rig.step();
  EXPECT_EQ(rig.step().front(), 4);
  EXPECT_EQ(rig.batcher.counters().preemptions, 0);
  rig.finish();
}

TEST(Drafts, AKeptSequenceHoldsNothingBehindAStop) {
  Rig rig(fakeLimits(4), {.sharePrefixes = false, .drafts = kLookup});
  KeptSequence kept;
  Job job = monotonous(std::vector(40, 5), 20);
  job.kept = &kept;
  job.stopsAfter = [seen = 0](int) mutable { return ++seen == 3; };
  EXPECT_EQ(rig.stepsToServe(job), 2);
  EXPECT_EQ(kept.lease.sequence.length, 42);
  EXPECT_EQ(kept.tokens.size(), 43);
  rig.batcher.cacheManager().release(kept.lease);
}

TEST(Drafts, AutoLeavesAGpusBatchAloneForAFewGuesses) {
  const auto drafted = [](bool onGpu) {
    ExecutorLimits limits = fakeLimits(512, 8192, 8192);
    limits.tokenCost = 0.08F;
    limits.overlaps = onGpu;
    Rig rig(limits, {.sharePrefixes = false, .drafts = {DraftOptions::Source::Auto, 3}});
    rig.add(monotonous({5, 5}, 24));
    for (int stream = 0; stream < 7; ++stream)
      rig.add({.prompt = {1}, .maxTokens = 30, .script = std::vector(30, 1)});
    rig.finish();
    return rig.batcher.counters().draftedTokens;
  };
  EXPECT_GT(drafted(false), 0);
  EXPECT_EQ(drafted(true), 0);
}

TEST(Drafts, AutoDraftsLessAsTheBatchGrowsAndAsGuessesFail) {
  const auto drafted = [](int streams, const Job &job, DraftOptions options = {}) {
    ExecutorLimits limits = fakeLimits(512, 8192, 8192);
    limits.tokenCost = 0.25F;
    Rig rig(limits, {.sharePrefixes = false, .drafts = options});
    for (int stream = 0; stream < streams; ++stream)
      rig.add(job);
    rig.finish();
    return rig.batcher.counters().draftedTokens / streams;
  };
  const Job sure = monotonous({5, 5}, 24);
  EXPECT_GT(drafted(1, sure), drafted(8, sure));
  EXPECT_GT(drafted(8, sure), 0);
  EXPECT_EQ(drafted(64, sure), 0);
  const Job coin = {
      {1}, 300, {.temperature = 1, .logitBias = {{1, 20.0F}, {2, 20.0F}, {3, 20.0F}, {4, 20.0F}}, .seed = 1}};
  EXPECT_LT(drafted(1, coin) * 10, drafted(1, coin, kLookup));
}

TEST(Drafts, AScriptWithAStrideRunsAsDraftsThatStand) {
  Rig rig(fakeLimits(2), {.drafts = {DraftOptions::Source::None}});
  rig.add({.prompt = {1}, .maxTokens = 8, .script = text(1, 7), .scriptStride = 4});
  EXPECT_THAT(rig.step(), ElementsAre(4));
  EXPECT_THAT(rig.step(), ElementsAre(4));
  EXPECT_TRUE(rig.batcher.isIdle());
}

} // namespace
} // namespace mlac
