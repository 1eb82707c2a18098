#pragma once

#include "runtime/serve/Executor.h"
#include "runtime/serve/Task.h"

#include <list>

namespace mlac {

/// Decides what each step holds, and turns its results into events. It is for one thread.
///
/// Tasks start in their order of arrival, and the one to be preempted is the last that started. The cache holds a whole
/// context, so the first always advances.
class Batcher {
public:
  Batcher(Executor &executor, const SchedulerOptions &options);

  void add(std::list<Task> &tasks);
  bool isIdle() const { return running.empty() && waiting.empty(); }
  void endCancelled();
  void endAll(FinishReason reason, const std::string &failure = {});

  /// Runs one step, if there is work. It calls `meanwhile` once, where that delays the device least, and no later than
  /// just after the step's start.
  void step(const std::function<void()> &meanwhile);

  /// Hands the events so far to their tickets.
  void deliver();
  SchedulerCounters counters() const;

private:
  void admit();
  void reusePages(Task &task);
  void countReuse(Task &task, int tokens);
  void shareOutStep();
  Task *findMuchShorterPrompt();
  bool awaitsPage(const Task &task) const;
  void providePages();
  void preemptYoungest();
  void buildRequests();
  void collectResults();
  void collectToken(Task &task, OutputRow &row);
  void emit(const Task &task, Event event);
  void finish(Task &task, FinishReason reason, std::string failure = {});

  Executor &executor;
  const ExecutorLimits limits;
  const int maxRunning;
  const bool sharePrefixes;
  PageCache cache;
  std::list<Task> running, waiting;
  /// Looking up a long prompt takes time, so once the first in line has not fitted, it waits for a reason to try again.
  bool mayAdmit = true;

  std::vector<Request> requests;
  std::vector<OutputRow> rows;
  std::vector<const Task *> chunks; ///< the tasks with a prompt chunk in the step that is being shared out
  std::vector<std::shared_ptr<Mailbox>> undelivered;
  SchedulerCounters totals;
};

} // namespace mlac
