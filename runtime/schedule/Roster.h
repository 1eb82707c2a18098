#pragma once

#include "runtime/schedule/Task.h"

#include <functional>
#include <list>
#include <map>

namespace mlac {

/// Decides which tasks have a place in the steps and pages in the cache, and which wait.
///
/// Submissions stand in a line. The right to one running task comes before all other claims, and goes by that line. The
/// cache holds a whole context, so the first in line always advances. What is left is shared evenly.
class Roster {
public:
  explicit Roster(CacheManager &cache) : cache(cache) {}

  void setLimits(int placeCount, int mostStepTokens) {
    places = placeCount;
    stepTokens = mostStepTokens;
    reconsider();
  }

  /// Tasks with one mailbox must be neighbours.
  void add(std::list<Task> &tasks);
  bool isEmpty() const { return line.empty(); }
  /// In the order in which they started.
  std::list<Task> &running() { return started; }
  int runningCount() const { return static_cast<int>(started.size()); }
  int waitingCount() const { return unfinished - runningCount(); }
  int64_t preemptions() const { return preempted; }

  /// Starts the tasks that have a right to, and preempts those that must yield to them.
  void admit(const std::function<void(Task &)> &onStart);
  /// Looking up a long prompt takes time, so a task that has not fitted waits for a reason to try again. This is one.
  void reconsider() { mayAdmit = true; }
  /// Gives each running task the pages for its `stepTokens`, or preempts it.
  void providePages();
  /// Puts the submission's prompts behind those of all others.
  void endPromptTurn(Submission &submission) { submission.promptTurn = ++clock; }

  /// Drops the running tasks that have finished.
  void dropFinished();
  /// Shows every task to `mayFinish`, and drops those that have then finished.
  void review(const std::function<void(Task &)> &mayFinish);

private:
  PageCounts promiseOf(const Task &task) const;
  bool hasPlaceFor(const Submission &entrant) const;
  bool start(Submission &entrant, const std::function<void(Task &)> &onStart);
  bool makeRoomFor(const Task &task, const PageCounts &pages);
  bool startFirstTasks(const std::function<void(Task &)> &onStart);
  void startFurtherTasks(const std::function<void(Task &)> &onStart);
  void preempt(const Task &victim);

  CacheManager &cache;
  int places = 1, stepTokens = 1;
  std::map<int64_t, Submission> line; ///< by their numbers
  std::list<Task> started;
  int unfinished = 0;
  int64_t clock = 0, preempted = 0;
  bool mayAdmit = true;

  // While tasks are admitted.
  PageCounts promisedPages; ///< what the running tasks lack for their known tokens
  int refusedPages = 0;     ///< the fewest that a task has asked for in vain, in all groups together
};

} // namespace mlac
