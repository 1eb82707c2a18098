#include "test/unit/BatcherRig.h"

#include <gmock/gmock.h>

namespace mlac {
namespace {

using testing::ElementsAre;

/// `count` jobs whose prompts have nothing in common.
std::vector<Job> distinctJobs(int firstSeed, int count, int length, int maxTokens) {
  std::vector<Job> jobs;
  for (int seed = firstSeed; seed < firstSeed + count; ++seed)
    jobs.push_back({text(seed, length), maxTokens});
  return jobs;
}

/// The `n` choices for one prompt.
std::vector<Job> choices(int n, const std::vector<int> &prompt, int maxTokens) {
  std::vector<Job> jobs(n, {prompt, maxTokens, {.temperature = 1}});
  for (int index = 0; index < n; ++index)
    jobs[index].sampling.seed = index;
  return jobs;
}

TEST(Batcher, JobsJoinAndLeaveBetweenSteps) {
  Rig rig(fakeLimits(8));
  rig.add({text(1, 10), 3});
  EXPECT_THAT(rig.step(), ElementsAre(10));
  rig.add({text(2, 7), 3});
  EXPECT_THAT(rig.step(), ElementsAre(1, 7));
  EXPECT_THAT(rig.step(), ElementsAre(1, 1));
  EXPECT_THAT(rig.step(), ElementsAre(1));
  EXPECT_TRUE(rig.batcher.isIdle());
  rig.finish();
}

TEST(Batcher, APromptTakesWholeStepsAloneAndShortOnesBesideAStream) {
  Rig rig(fakeLimits(16));
  rig.add({text(1, 300), 50});
  EXPECT_THAT(rig.step(), ElementsAre(256));
  EXPECT_THAT(rig.step(), ElementsAre(44));
  rig.add({text(2, 310), 1});
  for (int step = 0; step < 10; ++step)
    EXPECT_THAT(rig.step(), ElementsAre(1, 31));
  rig.finish();
}

TEST(Batcher, ShortPromptsPassALongOneButLeaveItHalfOfTheStep) {
  Rig rig(fakeLimits(32));
  rig.add({text(1, 1000), 1});
  for (int seed = 2; seed < 6; ++seed)
    rig.add({text(seed, 50), 1});
  EXPECT_THAT(rig.step(), ElementsAre(128, 50, 50, 28));
  rig.finish();
}

TEST(Batcher, APromptOfSeveralStepsPassesAMuchLongerOne) {
  Rig rig(fakeLimits(64));
  rig.add({text(1, 1500), 1});
  rig.add({text(2, 1400), 1});
  rig.add({text(3, 256), 1});
  EXPECT_THAT(rig.step(), ElementsAre(128, 128));
  EXPECT_THAT(rig.step(), ElementsAre(128, 128));
  EXPECT_THAT(rig.step(), ElementsAre(256));
  rig.finish();
}

TEST(Batcher, OneSubmitterLeavesPlacesToOthers) {
  Rig rig(fakeLimits(32), {.maxRunning = 8});
  rig.addTogether(distinctJobs(0, 10, 2, 2));
  EXPECT_THAT(rig.step(), ElementsAre(2, 2, 2, 2, 2, 2, 2));
  rig.add({text(20, 5), 1});
  EXPECT_THAT(rig.step(), ElementsAre(1, 1, 1, 1, 1, 1, 1, 5));
  EXPECT_THAT(rig.step(), ElementsAre(2, 2, 2));
}

TEST(Batcher, NoMoreRunThanAllowed) {
  Rig rig(fakeLimits(8), {.maxRunning = 2});
  for (int seed = 0; seed < 3; ++seed)
    rig.add({text(seed, 5 + seed), 1});
  EXPECT_THAT(rig.step(), ElementsAre(5, 6));
  EXPECT_THAT(rig.step(), ElementsAre(7));
  rig.finish();
}

TEST(Batcher, ARepeatedPromptRunsOnlyItsTail) {
  for (const auto &[length, tail] : {std::pair(256, 1), std::pair(257, 1), std::pair(200, 8), std::pair(63, 63)}) {
    Rig rig(fakeLimits(8));
    rig.add({text(1, length), 70});
    rig.finish();
    for (int repeat = 0; repeat < 2; ++repeat) {
      const Rig::Client &again = rig.add({text(1, length), 70});
      EXPECT_THAT(rig.step(), ElementsAre(tail));
      rig.finish();
      EXPECT_EQ(again.got.cachedTokens, length - tail);
    }
  }
}

TEST(Batcher, AConversationReusesItsAnswer) {
  Rig rig(fakeLimits(8));
  std::vector<int> prompt = text(1, 30);
  const Rig::Client &first = rig.add({prompt, 100});
  rig.finish();
  prompt.insert(prompt.end(), first.got.tokens.begin(), first.got.tokens.end());
  rig.add({prompt, 100});
  EXPECT_THAT(rig.step(), ElementsAre(2));
  rig.finish();
}

TEST(Batcher, EqualPagesAfterAnotherStartAreNotShared) {
  Rig rig(fakeLimits(8));
  std::vector<int> prompt = text(1, 200);
  rig.add({prompt, 5});
  rig.finish();
  prompt[0] ^= 1;
  rig.add({prompt, 5});
  EXPECT_THAT(rig.step(), ElementsAre(200));
  rig.finish();
}

TEST(Batcher, JobsThatArriveTogetherComputeTheirPrefixOnce) {
  Rig rig(fakeLimits(32));
  for (uint64_t seed = 0; seed < 4; ++seed)
    rig.add({text(1, 200), 1, {.temperature = 1, .seed = seed}});
  rig.finish();
  EXPECT_EQ(rig.executor.computedTokens, 192 + 4 * 8);
}

TEST(Batcher, SharingCanBeTurnedOff) {
  Rig rig(fakeLimits(8), {.sharePrefixes = false});
  for (int repeat = 0; repeat < 2; ++repeat) {
    rig.add({text(1, 128), 1});
    EXPECT_THAT(rig.step(), ElementsAre(128));
  }
  rig.finish();
}

TEST(Batcher, OnlyJobsWithOneSaltSharePrefixes) {
  Rig rig(fakeLimits(32));
  const auto cachedWith = [&](const std::string &salt) {
    const Rig::Client &client = rig.add({.prompt = text(1, 200), .maxTokens = 1, .cacheSalt = salt});
    rig.finish();
    return client.got.cachedTokens;
  };
  for (const int cached : {0, 192})
    for (const char *salt : {"a", "", "b"})
      EXPECT_EQ(cachedWith(salt), cached) << salt;

  // Nor does one wait for the other's pages, which its time would betray.
  for (const char *salt : {"a", "b"})
    rig.add({.prompt = text(2, 100), .maxTokens = 1, .cacheSalt = salt});
  EXPECT_THAT(rig.step(), ElementsAre(100, 100));
}

TEST(Batcher, LogitsThatAreNotFiniteFailTheirJobAlone) {
  std::vector<int> damaged(400, 1);
  damaged[70] = kDamagedToken;
  const SamplingOptions avoids = {.logitBias = {{kDamagedToken, -100.0F}}};
  const SamplingOptions seeks = {.logitBias = {{kDamagedToken, 100.0F}}};
  struct Case {
    Job job;
    size_t scored, generated;
  };
  for (const Case &each : {Case{{damaged, 5}, 0, 0}, Case{{.prompt = damaged, .promptLogprobs = 1}, 70, 0},
                           Case{{std::vector(127, 1), 5, seeks}, 0, 1}}) {
    Rig rig(fakeLimits(16));
    rig.executor.overflows = true;
    const Rig::Client &bystander = rig.add({{2, 3}, 30, avoids});
    Ticket ticket = rig.submit({each.job});
    rig.run(30);
    Transcript got;
    for (const Event &event : ticket.take({}))
      got.add(event);
    EXPECT_EQ(got.reason, FinishReason::Failed);
    EXPECT_THAT(got.failure, testing::HasSubstr("logits are not finite"));
    EXPECT_EQ(got.scoredTokens.size(), each.scored);
    EXPECT_EQ(got.tokens.size(), each.generated);
    expectAsAlone(bystander.got, bystander.job);
    EXPECT_EQ(rig.batcher.counters().freePages, 16) << "its pages are still listed";
    EXPECT_LE(rig.stepsToServe({std::vector(1000, 1), 2, avoids}), 5);
  }
}

TEST(Batcher, TheLongestUnusedPrefixGoesFirstAndFromItsEnd) {
  Rig rig(fakeLimits(6));
  const auto run = [&](int seed, int length) {
    const Rig::Client &client = rig.add({text(seed, length), 1});
    rig.finish();
    return client.got.cachedTokens;
  };
  run(1, 129);
  run(2, 129);
  EXPECT_EQ(run(1, 129), 128);
  run(3, 129);
  EXPECT_EQ(run(1, 129), 128);
  EXPECT_EQ(run(2, 129), 64);
}

TEST(Batcher, AScoredPromptIsComputedAgainInSlices) {
  Rig rig(fakeLimits(8));
  rig.add({text(1, 150), 1});
  rig.finish();
  const Rig::Client &scored = rig.add({.prompt = text(1, 150), .promptLogprobs = 1});
  for (const int slice : {64, 64, 21})
    EXPECT_THAT(rig.step(), ElementsAre(slice));
  rig.finish();
  EXPECT_EQ(scored.got.scoredTokens.size(), 149U);
  EXPECT_EQ(scored.got.cachedTokens, 0);
}

TEST(Batcher, AJobWithNothingToComputeTakesNoStep) {
  Rig rig(fakeLimits(8));
  rig.add({text(1, 20), 0});
  rig.add({.prompt = text(1, 1), .promptLogprobs = 1});
  rig.finish();
  EXPECT_EQ(rig.executor.computedTokens, 0);
}

TEST(Batcher, TheYoungestIsPreemptedAndResumes) {
  Rig rig(fakeLimits(4));
  const Rig::Client &oldest = rig.add({text(1, 60), 150, {.temperature = 1, .seed = 1}});
  const Rig::Client &youngest = rig.add({text(2, 60), 150, {.temperature = 1, .frequencyPenalty = 0.1F, .seed = 2}});
  for (int step = 0; step < 150; ++step)
    rig.step();
  rig.takeEvents();
  EXPECT_EQ(oldest.got.reason, FinishReason::Length);
  EXPECT_EQ(youngest.got.tokens.size(), 69U);
  rig.finish();
  EXPECT_EQ(rig.batcher.counters().preemptions, 1);
}

TEST(Batcher, ACancelledJobTakesNoFurtherStepInAnyState) {
  struct Case {
    const char *state;
    Job job;
    int steps, waiting;
  };
  for (const Case &each : {Case{"not yet seen", {text(2, 10), 9}, 0, 1}, Case{"queued", {text(2, 250), 6}, 2, 1},
                           Case{"in its prompt", {text(2, 150), 9}, 2, 0},
                           Case{"scoring", {.prompt = text(2, 150), .promptLogprobs = 0}, 2, 0},
                           Case{"decoding", {text(2, 10), 9}, 3, 0}, Case{"preempted", {text(2, 60), 150}, 80, 1}}) {
    SCOPED_TRACE(each.state);
    Rig rig(fakeLimits(4));
    rig.add({text(1, 10), 200});
    rig.step();
    Rig::Client &leaver = rig.add(each.job);
    for (int step = 0; step < each.steps; ++step)
      rig.step();
    EXPECT_EQ(rig.batcher.counters().waiting, each.waiting);
    leaver.ticket.cancel();
    EXPECT_THAT(rig.step(), ElementsAre(1));
    EXPECT_EQ(rig.batcher.counters().usedPages, CacheGroup().pagesFor(11 + each.steps));
    rig.takeEvents();
    EXPECT_EQ(leaver.got.reason, FinishReason::Cancelled);
    rig.finish();
  }
}

TEST(Batcher, EventsAreHandedOverWhileTheDeviceDecodesButAtOnceAroundAPrompt) {
  ExecutorLimits limits = fakeLimits(8);
  limits.overlaps = true;
  Rig rig(limits);
  rig.add({text(1, 10), 5});
  std::vector<int> startedBefore;
  for (int step = 0; step < 3; ++step)
    rig.batcher.step([&] { startedBefore.push_back(rig.executor.computedTokens); });
  EXPECT_THAT(startedBefore, ElementsAre(0, 10, 12));
}

TEST(Batcher, OnlyTokensThatStandAreKeptAndPublished) {
  Rig rig(fakeLimits(8));
  rig.executor.mostStanding = 70;
  Rig::Client &first = rig.add({text(1, 200), 3});
  EXPECT_THAT(rig.step(), ElementsAre(200));
  EXPECT_EQ(rig.batcher.counters().usedPages, 2);
  first.ticket.cancel();
  const Rig::Client &second = rig.add({text(1, 200), 3});
  EXPECT_THAT(rig.step(), ElementsAre(136));
  EXPECT_THAT(rig.step(), ElementsAre(66));
  rig.finish();
  EXPECT_EQ(second.got.cachedTokens, 64);
}

TEST(Batcher, AKeptSequenceGoesOnFromTheVeryTokenThatDiffers) {
  Rig rig(fakeLimits(4), {.sharePrefixes = false});
  KeptSequence kept;
  std::vector<int> prompt = text(1, 100);
  rig.stepsToServe({.prompt = prompt, .maxTokens = 5, .kept = &kept});
  prompt[70] ^= 1;
  const int before = rig.executor.computedTokens;
  rig.stepsToServe({.prompt = prompt, .maxTokens = 1, .kept = &kept});
  EXPECT_EQ(rig.executor.computedTokens - before, 30);
  rig.batcher.cacheManager().release(kept.lease);
  rig.finish();
}

TEST(Batcher, AScriptIsFedInPlaceOfTheChoicesAndEachRowOfLogitsComesOnce) {
  Rig rig(fakeLimits(4, 256, 4));
  const std::vector<int> tokens = text(1, 23);
  std::vector<std::vector<float>> got, expected;
  uint64_t sum = 0;
  for (const int token : tokens)
    expected.push_back(fakeLogits(sum += fakeEntry(sum, token)));
  expected.erase(expected.begin(), expected.begin() + 10);
  const Ticket ticket =
      rig.submit({{.prompt = text(1, 20),
                   .maxTokens = 4,
                   .script = std::vector(tokens.begin() + 20, tokens.end()),
                   .onLogits = [&](std::span<const float> row) { got.emplace_back(row.begin(), row.end()); },
                   .firstLogits = 10}});
  for (const int size : {10, 4, 4, 2, 1, 1, 1})
    EXPECT_THAT(rig.step(), ElementsAre(size));
  EXPECT_EQ(got, expected);
}

TEST(Windows, ALongSequenceHoldsOnlyThePagesOfItsWindow) {
  Rig rig(limitsWith({{.window = 100}}, 2048, 64, 0));
  rig.add({text(1, 1000), 300});
  while (!rig.step().empty())
    EXPECT_LE(rig.batcher.counters().usedPages, 3);
  rig.finish();
  EXPECT_EQ(rig.executor.computedTokens, 1299);
}

TEST(Windows, AnyMixOfGroupsInACacheTooSmallGivesEachJobItsOwnAnswer) {
  const std::vector<std::vector<CacheGroup>> models = {{{.window = 2}},
                                                       {{.window = 65}},
                                                       {{}, {.window = 20}},
                                                       {{}, {.window = 64}, {.window = 130}},
                                                       {{.tokensPerRow = 2}, {.window = 40}}};
  for (int seed = 0; const std::vector<CacheGroup> &groups : models) {
    SchedulerCounters all;
    for (const int stepTokens : {7, 64, 100, 256}) {
      SCOPED_TRACE(++seed);
      std::mt19937 random(seed);
      Rig rig(limitsWith(groups, 384, stepTokens, seed % 4), {.maxRunning = 6});
      for (int turn = 0; turn < 20 && !HasFailure(); ++turn) {
        rig.add(randomJob(random, 384));
        rig.run(static_cast<int>(random() % 2 * (random() % 40)));
      }
      rig.finish();
      all.preemptions += rig.batcher.counters().preemptions;
      all.cachedPromptTokens += rig.batcher.counters().cachedPromptTokens;
    }
    EXPECT_GT(all.preemptions, 0) << seed;
    EXPECT_GT(all.cachedPromptTokens, 0) << seed;
  }
}

/// A newcomer with a short prompt takes no more steps than it would beside one stream.
void expectNewcomersServed(Rig &rig) {
  for (int seed = 1000; seed < 1005; ++seed) {
    EXPECT_EQ(rig.stepsToServe({text(seed, 1), 1}), 1);
    EXPECT_LE(rig.stepsToServe({text(seed, 16), 1}), 2);
    EXPECT_LE(rig.stepsToServe({.prompt = text(seed, 9), .promptLogprobs = 0}), 2);
    rig.run(3);
  }
}

TEST(Fairness, ANewcomerPassesFourHundredPrompts) {
  // The cache holds all that have a place, a few of them exactly, and hardly more than one.
  for (const auto &[length, pages] :
       {std::pair(1000, 4096), std::pair(1024, 64), std::pair(1000, 17), std::pair(8, 4096)}) {
    SCOPED_TRACE(concat(length, " tokens, ", pages, " pages"));
    Rig rig(fakeLimits(pages, 256, 256));
    rig.addTogether(distinctJobs(0, 400, length, 20));
    rig.run(2);
    expectNewcomersServed(rig);
  }
}

TEST(Fairness, ANewcomerPassesTwiceAHundredAndTwentyEightChoices) {
  for (const int pages : {1024, 256, 40, 6}) {
    SCOPED_TRACE(pages);
    Rig rig(fakeLimits(pages, 256, 256));
    for (int seed = 0; seed < 2; ++seed)
      rig.addTogether(choices(128, text(seed, 2), 120));
    rig.run(45);
    expectNewcomersServed(rig);
  }
}

TEST(Fairness, APromptKeepsItsPaceWhereDecodesWouldFillTheStep) {
  Rig rig(fakeLimits(256, 64, 64));
  for (int seed = 0; seed < 2; ++seed)
    rig.addTogether(choices(32, text(seed, 1), 30));
  rig.run(2);
  EXPECT_EQ(rig.stepsToServe({text(9, 160), 1}), 10);
  rig.finish();
}

TEST(Fairness, ALongPromptWaitsForOneOfAnotherRequestsAndNotForAll) {
  Rig rig(fakeLimits(1024));
  rig.addTogether(distinctJobs(0, 50, 512, 1));
  rig.run(1);
  EXPECT_LE(rig.stepsToServe({text(99, 512), 1}), 4);
}

TEST(Fairness, RequestsGetEqualSharesOfPlacesOrOfPages) {
  for (const auto &[places, pages] : {std::pair(24, 256), std::pair(64, 24)}) {
    Rig rig(fakeLimits(pages), {.maxRunning = places});
    std::vector<const Rig::Crowd *> crowds;
    for (const int n : {40, 30, 20}) {
      crowds.push_back(&rig.addTogether(choices(n, text(n, 1), 60)));
      rig.run(12);
    }
    const int64_t preemptions = rig.batcher.counters().preemptions;
    std::vector<int> rates;
    for (const Rig::Crowd *crowd : crowds) {
      const int before = crowd->tokens();
      rig.run(1);
      rates.push_back(crowd->tokens() - before);
    }
    EXPECT_THAT(rates, ElementsAre(8, 8, 8));
    EXPECT_EQ(rig.batcher.counters().preemptions, preemptions);
    rig.finish();
  }
}

TEST(Fairness, RequestsTakeTurnsAtASinglePlace) {
  Rig rig(fakeLimits(8), {.maxRunning = 1});
  rig.addTogether(distinctJobs(0, 20, 5, 3));
  rig.run(1);
  EXPECT_EQ(rig.stepsToServe({text(99, 5), 1}), 3);
  rig.finish();
}

TEST(Fairness, SmallJobsPassOneThatNeedsTheWholeCacheButDoNotStarveIt) {
  Rig rig(fakeLimits(8));
  rig.add({text(1, 100), 10});
  const Rig::Client &large = rig.add({text(2, 500), 1});
  EXPECT_EQ(rig.stepsToServe({text(3, 5), 1}), 1);
  for (int seed = 10; seed < 22; ++seed) {
    rig.add({text(seed, 5), 30});
    rig.run(1);
  }
  EXPECT_EQ(large.got.reason, FinishReason::Length);
  rig.finish();
}

TEST(Fairness, CrowdsInACacheTooSmallAllFinishAndRepeatLittleWork) {
  int64_t preemptions = 0;
  for (int seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto from = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
    Rig rig(fakeLimits(from(5, 30), 64, 32), {.maxRunning = from(2, 32), .sharePrefixes = seed % 3 != 0});
    int needed = 0;
    for (int turn = 0; turn < 12; ++turn) {
      const int count = from(0, 2) == 0 ? 1 : from(2, 12), length = from(1, 200), maxTokens = from(1, 70);
      rig.addTogether(from(0, 1) == 0 ? choices(count, text(100 * turn, length), maxTokens)
                                      : distinctJobs(100 * turn, count, length, maxTokens));
      needed += count * (length + maxTokens);
      rig.run(from(0, 30));
    }
    rig.finish();
    EXPECT_LT(rig.executor.computedTokens, needed * 3 / 2);
    preemptions += rig.batcher.counters().preemptions;
  }
  EXPECT_GT(preemptions, 40);
}

TEST(Batcher, AnyMixInACacheTooSmallGivesEachJobItsOwnAnswer) {
  int64_t preemptions = 0;
  int64_t cachedTokens = 0;
  int64_t cancelled = 0;
  for (int seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int stepTokens = std::array{1, 7, 64, 100, 512}[seed % 5];
    ExecutorLimits limits = fakeLimits(2 + static_cast<int>(random() % 8), stepTokens, std::min(stepTokens, 5 + seed));
    limits.overlaps = seed % 2 == 0;
    Rig rig(limits, {.maxRunning = 1 + static_cast<int>(random() % 12), .sharePrefixes = seed % 7 != 0});
    std::vector<Rig::Client *> clients;
    for (int turn = 0; turn < 30; ++turn) {
      clients.push_back(&rig.add(randomJob(random, std::min(limits.capacity.context, 256))));
      for (unsigned steps = random() % 2 * (random() % 40); steps > 0; --steps)
        rig.step();
      if (random() % 3 == 0)
        clients[random() % clients.size()]->ticket.cancel();
    }
    rig.finish();
    preemptions += rig.batcher.counters().preemptions;
    cachedTokens += rig.batcher.counters().cachedPromptTokens;
    cancelled += rig.batcher.counters().cancelledJobs;
  }
  EXPECT_GT(preemptions, 40);
  EXPECT_GT(cachedTokens, 4000);
  EXPECT_GT(cancelled, 40);
}

TEST(Constraints, OneThatAllowsNothingFailsItsJobAlone) {
  struct DeadEnd : FakeConstraint {
    bool fillMask(std::span<uint32_t> mask) override { return mask[0] = 0, true; }
  };
  Rig rig(fakeLimits(4));
  const Rig::Client &stuck = rig.add({.prompt = text(1, 5), .maxTokens = 5, .constraint = std::make_shared<DeadEnd>()});
  rig.stepsToServe({.prompt = text(2, 5), .maxTokens = 20, .constraint = std::make_shared<FakeConstraint>()});
  EXPECT_EQ(stuck.got.reason, FinishReason::Failed);
  EXPECT_THAT(stuck.got.failure, testing::HasSubstr("no token"));
  EXPECT_THAT(stuck.got.tokens, ElementsAre());
  EXPECT_EQ(rig.batcher.counters().usedPages, 0);
}

} // namespace
} // namespace mlac
