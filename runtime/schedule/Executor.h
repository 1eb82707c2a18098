#pragma once

#include "runtime/engine/StepBuilder.h"
#include "runtime/schedule/Scheduler.h"

namespace mlac {

struct ExecutorLimits {
  SchedulerCapacity capacity;
  int vocabulary = 0;
  int stepTokens = 1, stepOutputs = 1; ///< the most in one step
  int busyStepTokens = 1;              ///< a step of this size is short enough for streams to wait for
  bool overlaps = false;               ///< whether `start` returns while the device still works
  std::vector<CacheGroup> groups = {};
  PageCounts pages = {}; ///< of each of those
};

/// What the scheduler wants from one row of a step's logits.
struct OutputRow {
  Sampler *sampler = nullptr; ///< chooses `token`. Without one, `token` is given
  int token = 0;
  std::optional<int> topCount = {}; ///< where set, it wants `logprobs`
  Logprobs logprobs = {};
  bool isFinite = true;             ///< where the logits are not, the rest means nothing
  const LogitsSink *sink = nullptr; ///< where set, it gets the row
};

/// What the scheduler needs of an engine. The scheduler deals out the cache's pages itself.
class Executor {
public:
  virtual ~Executor() = default;

  virtual ExecutorLimits limits() const = 0;

  /// The appends last until `finish`.
  virtual void start(std::span<const Append> appends) = 0;
  /// Waits for the step, and fills in `rows`: one for each of the appends' outputs. For each append, it
  /// sets `standing` to how many of its first tokens stay in the sequence. The others' rows mean nothing.
  virtual void finish(std::span<OutputRow> rows, std::span<int> standing) = 0;
};

} // namespace mlac
