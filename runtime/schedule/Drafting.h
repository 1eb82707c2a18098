#pragma once

#include "runtime/schedule/Executor.h"
#include "runtime/schedule/Task.h"

namespace mlac {

/// Adds guesses to a step of decodes. They take only the tokens, rows and pages that are left, and so preempt nobody.
class Drafting {
public:
  Drafting(const SchedulerOptions &options, Executor &executor);

  /// Each task that decodes has the page for its own token. Sets the `draft` of some, and gives them their pages.
  void extend(std::list<Task> &running, const ExecutorLimits &limits, CacheManager &cache);

  /// Once the step has run, and before the task's lease has settled. `append` is its place in the step.
  void noteStep(Task &task, int append, int standing);
  /// Lets a draft layer follow the noted tasks. All of the step's results are in, and no task has been dropped.
  void followStep(std::list<Task> &running, const ExecutorLimits &limits);

private:
  DraftOptions options;
  bool sharesPages;
  std::unique_ptr<Drafter> drafter;
  std::vector<DraftRequest> requests;
  std::vector<Task *> askers; ///< for each of those
  std::vector<SteppedSequence> stepped;
  std::vector<Task *> steppers; ///< for each of those
};

} // namespace mlac
