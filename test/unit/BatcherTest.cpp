#include "runtime/serve/Batcher.h"

#include "test/unit/FakeExecutor.h"

#include <gmock/gmock.h>

#include <deque>

namespace mlac {
namespace {

using testing::ElementsAre;

/// A batcher that takes its steps when the test says so.
class Rig {
public:
  explicit Rig(const ExecutorLimits &limits, const SchedulerOptions &options = {})
      : executor(limits), batcher(executor, options), pages(limits.capacity.cacheTokens / kPageTokens) {}

  struct Client {
    Job job;
    Ticket ticket;
    Transcript got = {};
  };

  Client &add(const Job &job) {
    const auto mailbox = std::make_shared<Mailbox>(1, anyCancelled);
    std::list<Task> tasks;
    tasks.emplace_back(job, 0, mailbox);
    batcher.add(tasks);
    return clients.emplace_back(Client{job, Ticket(mailbox)});
  }

  /// Returns each request's count of tokens.
  std::vector<int> step() {
    executor.lastStep.clear();
    if (anyCancelled->exchange(false))
      batcher.endCancelled();
    batcher.step([] {});
    batcher.deliver();
    return executor.lastStep;
  }

  void takeEvents() {
    for (Client &client : clients)
      for (const Event &event : client.ticket.take({}))
        client.got.add(event);
  }

  /// Runs to the end, and checks every answer and that all pages have come back.
  void finish() {
    for (int steps = 0; !batcher.isIdle(); ++steps) {
      ASSERT_LT(steps, 100'000) << "the jobs do not advance";
      step();
    }
    batcher.deliver();
    takeEvents();
    for (const Client &client : clients)
      expectAsAlone(client.got, client.job);
    const SchedulerCounters now = batcher.counters();
    EXPECT_EQ(now.cachedPages + now.freePages, pages);
    EXPECT_EQ(now.finishedJobs + now.cancelledJobs, std::ssize(clients));
  }

  FakeExecutor executor;
  Batcher batcher;

private:
  int64_t pages;
  std::shared_ptr<std::atomic<bool>> anyCancelled = std::make_shared<std::atomic<bool>>(false);
  std::deque<Client> clients;
};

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
  const auto mailbox = std::make_shared<Mailbox>(10, std::make_shared<std::atomic<bool>>(false));
  std::list<Task> many;
  for (int index = 0; index < 10; ++index)
    many.emplace_back(Job{text(index, 2), 2}, index, mailbox);
  rig.batcher.add(many);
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
  Job job = {text(1, 30), 100};
  const Rig::Client &first = rig.add(job);
  rig.finish();
  job.prompt.insert(job.prompt.end(), first.got.tokens.begin(), first.got.tokens.end());
  rig.add(job);
  EXPECT_THAT(rig.step(), ElementsAre(2));
  rig.finish();
}

TEST(Batcher, EqualPagesAfterAnotherStartAreNotShared) {
  Rig rig(fakeLimits(8));
  Job job = {text(1, 200), 5};
  rig.add(job);
  rig.finish();
  job.prompt[0] ^= 1;
  rig.add(job);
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
    EXPECT_EQ(rig.batcher.counters().usedPages, PagePool::pagesFor(11 + each.steps));
    rig.takeEvents();
    EXPECT_EQ(leaver.got.reason, FinishReason::Cancelled);
    rig.finish();
  }
}

TEST(Batcher, EventsAreHandedOverWhileTheDeviceDecodesButBeforeAPrompt) {
  ExecutorLimits limits = fakeLimits(8);
  limits.overlaps = true;
  Rig rig(limits);
  rig.add({text(1, 10), 5});
  std::vector<int> startedBefore;
  for (int step = 0; step < 2; ++step)
    rig.batcher.step([&] { startedBefore.push_back(rig.executor.computedTokens); });
  EXPECT_THAT(startedBefore, ElementsAre(0, 11));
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

} // namespace
} // namespace mlac
