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
  int threads = 1;       ///< of the host, for work beside the device
  /// What one more token adds to the time of a lone decode, as a share of it. 1 or more where drafts cannot pay.
  float tokenCost = 1;
  bool hasDraftLayer = false;
};

/// What the scheduler wants from one row of a step's logits.
struct OutputRow {
  std::optional<Draw> draw = {};             ///< where set, it chooses `token`. Otherwise that is given
  std::optional<Adjustment> adjustment = {}; ///< for the draw, in place of the one that the step has made
  int token = 0;
  std::optional<int> guess =
      {}; ///< the drafted token that follows. The append's later rows stand only if it is `token`
  std::optional<int> topCount = {}; ///< where set, it wants `logprobs`
  Logprobs logprobs = {};
  bool isFinite = true;             ///< where the logits are not, the rest means nothing
  const LogitsSink *sink = nullptr; ///< where set, it gets the row

  bool letsNextStand() const { return !guess || (isFinite && token == *guess); }
};

/// How many of the append's first tokens stay in its sequence. `rows` are its outputs.
inline int countStanding(const Append &append, std::span<const OutputRow> rows) {
  const auto last = std::ranges::find_if_not(rows, &OutputRow::letsNextStand);
  return append.size() - static_cast<int>(last == rows.end() ? 0 : rows.end() - last - 1);
}

/// What the scheduler needs of an engine. The scheduler deals out the cache's pages itself.
class Executor {
public:
  virtual ~Executor() = default;

  virtual ExecutorLimits limits() const = 0;
  virtual ExpertTraffic expertTraffic() const { return {}; }

  /// The appends last until `finish`.
  virtual void start(std::span<const Append> appends) = 0;
  /// Waits for the step, and fills in `rows`: one for each of the appends' outputs. For each append, it
  /// sets `standing` to how many of its first tokens stay in the sequence. The others' rows mean nothing.
  virtual void finish(std::span<OutputRow> rows, std::span<int> standing) = 0;
  /// After `finish`, and only with a draft layer: runs that, and gives a choice or `kNoToken` for each output.
  virtual std::span<const int> draft(std::span<const Append> /*appends*/) { return {}; }
};

} // namespace mlac
