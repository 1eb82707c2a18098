#pragma once

#include "runtime/schedule/Executor.h"
#include "runtime/schedule/Task.h"

namespace mlac {

/// Adds guesses to a step of decodes. They take only the tokens, rows and pages that are left, and so preempt nobody.
class Drafting {
public:
  explicit Drafting(const DraftOptions &options) : options(options), drafter(Drafter::make(options)) {}

  /// Each task that decodes has the page for its own token. Sets the `draft` of some, and gives them their pages.
  void extend(std::list<Task> &running, const ExecutorLimits &limits, CacheManager &cache);

private:
  DraftOptions options;
  std::unique_ptr<Drafter> drafter;
  std::vector<DraftRequest> requests;
  std::vector<Task *> askers; ///< for each of those
};

} // namespace mlac
