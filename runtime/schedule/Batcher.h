#pragma once

#include "runtime/schedule/Drafting.h"
#include "runtime/schedule/Roster.h"

namespace mlac {

/// Decides what each step holds, and turns its results into events. It is for one thread.
class Batcher {
public:
  Batcher(Executor &executor, const SchedulerOptions &options);

  /// Takes up the executor's limits anew, after it has moved the held pages to the start of a cache of another size.
  /// `leases` are all that hold pages outside a task.
  void followResize(std::vector<Lease *> leases);
  CacheManager &cacheManager() { return cache; }

  void add(std::list<Task> &tasks);
  bool isIdle() const { return roster.isEmpty(); }
  void endCancelled();
  void endAll(FinishReason reason, const std::string &failure = {});

  /// Runs one step, if there is work. It calls `meanwhile` once, where that delays the device least, and no later than
  /// just after the step's start. After a step with prompts it does so first of all.
  void step(const std::function<void()> &meanwhile);

  bool lastStepHadPrompts() const { return !chunks.empty(); }

  /// Hands the events so far to their tickets.
  void deliver();
  SchedulerCounters counters() const;

private:
  struct Ending {
    FinishReason reason;
    std::string failure = {};
  };
  /// A task whose rows in this step need adjustments.
  struct Adjusted {
    Task *task;
    size_t firstRow;
    std::optional<std::string> failure = {};
  };

  void limitRoster();
  void resumeKept(Task &task);
  void reusePages(Task &task);
  void countReuse(Task &task, int tokens);
  void shareOutStep();
  int leaveRoomForPrompts(int decodes);
  void shareOutChunks(int decodes, bool isBusy);
  bool awaitsPage(const Task &task) const;
  void buildAppends();
  void addChoosingRows(Task &task, Append &append);
  void adjustRows();
  void collectResults();
  void collectTask(Task &task, std::span<OutputRow> outputs, int append);
  std::optional<Ending> collectRow(Task &task, OutputRow &row);
  std::optional<Ending> collectToken(Task &task, OutputRow &row);
  void emit(const Task &task, Event event);
  void finish(Task &task, FinishReason reason, std::string failure = {});

  Executor &executor;
  ExecutorLimits limits;
  const int maxRunning;
  const bool sharePrefixes;
  CacheManager cache;
  Roster roster;
  Drafting drafting;

  std::vector<Append> appends;
  std::vector<int> standing; ///< for each of those
  std::vector<OutputRow> rows;
  std::vector<Adjusted> adjusted;
  std::vector<const Task *> chunks; ///< the tasks with a prompt chunk in the step that is being shared out
  std::vector<std::shared_ptr<Mailbox>> undelivered;
  SchedulerCounters totals;
};

} // namespace mlac
