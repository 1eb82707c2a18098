#pragma once

#include "runtime/StepBuilder.h"
#include "runtime/serve/Scheduler.h"

namespace mlac {

struct ExecutorLimits {
  SchedulerCapacity capacity;
  int vocabulary = 0;
  int stepTokens = 1, stepOutputs = 1; ///< the most in one step
  int busyStepTokens = 1;              ///< a step of this size is short enough for streams to wait for
  bool overlaps = false;               ///< whether `start` returns while the device still works
};

/// What the scheduler needs of an engine. The scheduler deals out the cache's pages itself.
class Executor {
public:
  virtual ~Executor() = default;

  virtual ExecutorLimits limits() const = 0;

  /// Adds each request's tokens to its sequence.
  virtual void start(std::span<const Request> requests) = 0;
  virtual void finish() = 0;

  // These read the output rows of the step that has finished.
  virtual int choose(Sampler &sampler, int row) = 0;
  /// The logprobs of one token in each row from `firstRow` on.
  virtual std::vector<Logprobs> score(int firstRow, std::span<const int> tokens, int topCount) = 0;
};

} // namespace mlac
