#include "test/unit/FakeExecutor.h"
#include "test/unit/Refuses.h"

#include <thread>

namespace mlac {
namespace {

constexpr std::chrono::milliseconds kPatience = std::chrono::minutes(1);

/// Calls `beforeStep` on the scheduler's thread.
Scheduler makeScheduler(
    const ExecutorLimits &limits, const SchedulerOptions &options = {},
    const std::function<void()> &beforeStep = [] {}) {
  struct Hooked : FakeExecutor {
    Hooked(const ExecutorLimits &limits, std::function<void()> hook) : FakeExecutor(limits), hook(std::move(hook)) {}
    void start(std::span<const Append> appends) override {
      hook();
      FakeExecutor::start(appends);
    }
    std::function<void()> hook;
  };
  return {[&] { return std::make_unique<Hooked>(limits, beforeStep); }, options};
}

/// Holds every step back until it is opened.
class Gate {
public:
  std::function<void()> hook() {
    return [this] { isOpen.wait(false); };
  }
  void open() {
    isOpen = true;
    isOpen.notify_all();
  }

private:
  std::atomic<bool> isOpen = false;
};

std::vector<Transcript> takeAll(Ticket ticket, int jobs = 1) {
  std::vector<Transcript> got(jobs);
  while (!ticket.done()) {
    const std::vector<Event> events = ticket.take(kPatience);
    if (events.empty())
      throw std::runtime_error("no event came");
    for (const Event &event : events)
      got.at(event.job).add(event);
  }
  return got;
}

TEST(Scheduler, JobsThatComeTogetherKeepTheirEventsApart) {
  Scheduler scheduler = makeScheduler(fakeLimits(8));
  const std::vector<Job> jobs = {{text(1, 70), 9}, {text(2, 3), 0}, {.prompt = text(3, 9), .promptLogprobs = 2}};
  const std::vector<Transcript> got = takeAll(scheduler.submit(jobs), 3);
  for (size_t i = 0; i < jobs.size(); ++i)
    expectAsAlone(got[i], jobs[i]);
  const SchedulerCounters counters = scheduler.counters();
  EXPECT_EQ(counters.finishedJobs, 3);
  EXPECT_EQ(counters.generatedTokens, 9);
  EXPECT_EQ(counters.running + counters.waiting + counters.usedPages, 0);
}

TEST(Scheduler, RefusesAJobThatCannotRunAndThoseThatCameWithIt) {
  Scheduler scheduler = makeScheduler(fakeLimits(2));
  const auto submitting = [&](const Job &job) { return [&, job] { scheduler.submit({{text(1, 5), 5}, job}); }; };
  EXPECT_THAT(submitting({{}, 1}), refuses("the prompt is empty"));
  EXPECT_THAT(submitting({{1, -1}, 1}), refuses("token id -1"));
  EXPECT_THAT(submitting({{kFakeVocabulary}, 1}), refuses("token id 24"));
  EXPECT_THAT(submitting({{1}, 1, {}, {kFakeVocabulary}}), refuses("token id 24"));
  EXPECT_THAT(submitting({{1}, 1, {.logitBias = {{-1, 1.0F}}}}), refuses("logit_bias"));
  EXPECT_THAT(submitting({{1}, -1}), refuses("negative"));
  EXPECT_THAT(submitting({text(1, 100), 29}), refuses("past the context of 128"));
  EXPECT_EQ(takeAll(scheduler.submit({{text(1, 100), 28}}))[0].tokens.size(), 28U);
  EXPECT_EQ(scheduler.counters().generatedTokens, 28);
}

TEST(Scheduler, AFullQueueRefusesUntilThereIsRoom) {
  Gate gate;
  Scheduler scheduler = makeScheduler(fakeLimits(8), {.maxRunning = 1, .maxWaiting = 1}, gate.hook());
  const Job job = {text(1, 5), 2};
  Ticket first = scheduler.submit({job});
  EXPECT_THROW(scheduler.submit({job, job}), QueueFull);
  EXPECT_THAT([&] { scheduler.submit({job, job, job}); }, refuses("at most 2 sequences"));
  gate.open();
  takeAll(std::move(first));
  expectAsAlone(takeAll(scheduler.submit({job, job}), 2)[1], job);
}

TEST(Scheduler, DroppingATicketCancels) {
  Gate gate;
  Scheduler scheduler = makeScheduler(fakeLimits(8), {}, gate.hook());
  scheduler.submit({{text(1, 5), 400}});
  gate.open();
  scheduler.drain();
  EXPECT_EQ(scheduler.counters().cancelledJobs, 1);
  EXPECT_LE(scheduler.counters().steps, 1);
  EXPECT_EQ(scheduler.counters().usedPages, 0);
}

TEST(Scheduler, DrainingFinishesEveryJobThoughNobodyTakesItsEvents) {
  Scheduler scheduler = makeScheduler(fakeLimits(8));
  const Job job = {text(1, 5), 400};
  Ticket ticket = scheduler.submit({job, job});
  scheduler.drain();
  EXPECT_EQ(scheduler.counters().finishedJobs, 2);
  EXPECT_THROW(scheduler.submit({job}), SchedulerClosed);
  expectAsAlone(takeAll(std::move(ticket), 2)[1], job);
}

TEST(Scheduler, ATicketOutlivesIt) {
  const auto slowly = [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  Ticket ticket = makeScheduler(fakeLimits(64), {}, slowly).submit({{text(1, 5), 4000}});
  EXPECT_EQ(takeAll(std::move(ticket))[0].reason, FinishReason::Cancelled);
}

TEST(Scheduler, AJobsOwnTestStopsOrFailsThatJobAlone) {
  Scheduler scheduler = makeScheduler(fakeLimits(8));
  std::vector<Job> jobs(3, {text(1, 5), 9});
  jobs[0].stopsAfter = [seen = 0](int) mutable { return ++seen == 4; };
  jobs[1].stopsAfter = [](int) -> bool { fail("no such token"); };
  const std::vector<Transcript> got = takeAll(scheduler.submit(jobs), 3);
  EXPECT_EQ(got[0].reason, FinishReason::Stopped);
  EXPECT_EQ(got[0].tokens.size(), 4U);
  EXPECT_EQ(got[1].reason, FinishReason::Failed);
  EXPECT_EQ(got[1].failure, "no such token");
  expectAsAlone(got[2], jobs[2]);
  EXPECT_FALSE(scheduler.failure());
}

TEST(Scheduler, AFailedDeviceFailsRunningAndWaitingJobs) {
  Scheduler scheduler = makeScheduler(fakeLimits(8), {.maxRunning = 1}, [steps = 0]() mutable {
    if (++steps == 3)
      fail("the GPU has left");
  });
  const Job job = {text(1, 5), 9};
  for (const Transcript &got : takeAll(scheduler.submit({job, job}), 2)) {
    EXPECT_EQ(got.reason, FinishReason::Failed);
    EXPECT_EQ(got.failure, "the GPU has left");
  }
  EXPECT_EQ(scheduler.failure(), "the GPU has left");
  EXPECT_THAT([&] { scheduler.submit({job}); },
              testing::ThrowsMessage<SchedulerClosed>(testing::HasSubstr("the GPU has left")));
  scheduler.drain();
}

TEST(Scheduler, AFailureToLoadReachesTheCaller) {
  const auto load = []() -> std::unique_ptr<Executor> { fail("too large"); };
  EXPECT_THAT([&] { const Scheduler scheduler(load, {}); }, refuses("too large"));
}

TEST(Scheduler, ManyClientsWithEarlyLeaversInACacheTooSmall) {
  constexpr int kClients = 50, kJobsEach = 8, kPages = 12;
  ExecutorLimits limits = fakeLimits(kPages);
  limits.overlaps = true;
  Scheduler scheduler = makeScheduler(limits);
  const auto runClient = [&](int seed) {
    std::mt19937 random(seed);
    for (int turn = 0; turn < kJobsEach; ++turn) {
      const Job job = randomJob(random, 192);
      Ticket ticket = scheduler.submit({job});
      const bool leaves = random() % 3 == 0;
      if (leaves) {
        ticket.take(random() % 2 * kPatience);
        continue;
      }
      const Transcript got = takeAll(std::move(ticket))[0];
      EXPECT_NE(got.reason, FinishReason::Cancelled);
      expectAsAlone(got, job);
      const SchedulerCounters now = scheduler.counters();
      EXPECT_EQ(now.usedPages + now.cachedPages + now.freePages, kPages);
    }
  };
  std::vector<std::jthread> clients(kClients);
  for (int seed = 0; seed < kClients; ++seed)
    clients[seed] = std::jthread(runClient, seed);
  clients.clear();
  scheduler.drain();

  const SchedulerCounters counters = scheduler.counters();
  EXPECT_EQ(counters.finishedJobs + counters.cancelledJobs, kClients * kJobsEach);
  EXPECT_EQ(counters.cachedPages + counters.freePages, kPages);
  EXPECT_GT(counters.cancelledJobs, 0);
  EXPECT_GT(counters.preemptions, 0);
}

} // namespace
} // namespace mlac
