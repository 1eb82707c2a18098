#pragma once

#include "runtime/schedule/Batcher.h"
#include "test/unit/FakeExecutor.h"

#include <deque>

namespace mlac {

/// A batcher that takes its steps when the test says so.
class Rig {
public:
  explicit Rig(const ExecutorLimits &limits, const SchedulerOptions &options = {})
      : executor(limits), batcher(executor, options), pages(limits.pages.total()) {}

  struct Client {
    Job job;
    Ticket ticket;
    Transcript got = {};
  };

  Client &add(const Job &job) { return clients.emplace_back(Client{job, submit({job})}); }

  /// Jobs that are submitted together.
  struct Crowd {
    std::vector<Job> jobs;
    Ticket ticket;
    std::vector<Transcript> got = std::vector<Transcript>(jobs.size());

    int tokens() const {
      int count = 0;
      for (const Transcript &each : got)
        count += static_cast<int>(each.tokens.size());
      return count;
    }
  };

  Crowd &addTogether(const std::vector<Job> &jobs) { return crowds.emplace_back(Crowd{jobs, submit(jobs)}); }

  void run(int steps) {
    for (; steps > 0; --steps)
      step();
    takeEvents();
  }

  /// Adds the job, and counts the steps until it has ended. It gives up after a hundred.
  int stepsToServe(const Job &job) {
    const Client &client = add(job);
    int steps = 0;
    for (; !client.got.reason && steps < 100; ++steps)
      run(1);
    expectAsAlone(client.got, job);
    return steps;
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
    for (Crowd &crowd : crowds)
      for (const Event &event : crowd.ticket.take({}))
        crowd.got[event.job].add(event);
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
    for (const Crowd &crowd : crowds)
      for (size_t i = 0; i < crowd.jobs.size(); ++i)
        expectAsAlone(crowd.got[i], crowd.jobs[i]);
    const SchedulerCounters now = batcher.counters();
    EXPECT_EQ(now.cachedPages + now.freePages, pages);
    EXPECT_EQ(now.finishedJobs + now.cancelledJobs, submitted);
  }

  FakeExecutor executor;
  Batcher batcher;

  Ticket submit(const std::vector<Job> &jobs) {
    const auto mailbox = std::make_shared<Mailbox>(static_cast<int>(jobs.size()), anyCancelled);
    std::list<Task> tasks;
    for (const Job &job : jobs)
      tasks.emplace_back(job, static_cast<int>(tasks.size()), mailbox);
    batcher.add(tasks);
    submitted += std::ssize(jobs);
    return Ticket(mailbox);
  }

private:
  int64_t pages, submitted = 0;
  std::shared_ptr<std::atomic<bool>> anyCancelled = std::make_shared<std::atomic<bool>>(false);
  std::deque<Client> clients;
  std::deque<Crowd> crowds;
};

/// Each group has the pages for one sequence of `context`, and `spare` more.
inline ExecutorLimits limitsWith(const std::vector<CacheGroup> &groups, int context, int stepTokens, int spare) {
  ExecutorLimits limits = fakeLimits(context / kPageTokens, stepTokens, std::min(stepTokens, 16));
  limits.groups = groups;
  for (size_t index = 0; index < groups.size(); ++index)
    limits.pages[index] = groups[index].mostPages(context, stepTokens) + spare;
  return limits;
}

} // namespace mlac
