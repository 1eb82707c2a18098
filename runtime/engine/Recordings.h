#pragma once

#include "runtime/engine/StepBuilder.h"

#include <array>
#include <functional>
#include <map>

namespace mlac {

/// An engine's recorded steps, which on a GPU are CUDA graphs, and the choice of the steps that get one.
///
/// A recording costs milliseconds and holds device memory, and a server's batch passes through hundreds of sizes. So
/// a batch is recorded only once its sizes have recurred, and each kind of step has a quota, which no other can use up.
class Recordings {
public:
  using Replay = std::function<void()>;

  /// The tokens of the largest batch that is not large, and of each sequence in any recorded step.
  static constexpr int kFewTokens = 16;

  /// The most that this entry point ever has.
  static int mostOf(Entry entry);

  /// Null unless a step of these sizes has been recorded.
  const Replay *find(const Program &program, const Step &step) const;
  /// Whether such a step can be recorded, and its quota has room.
  bool admits(Entry entry, const Step &step) const;
  /// Counts a step that has run without a recording, and returns whether to make one now.
  bool noteUnrecorded(Entry entry, const Program &program, const Step &step);
  /// For a step that is admitted, and has none yet.
  void add(Entry entry, const Program &program, const Step &step, Replay replay);

private:
  enum Kind : uint8_t {
    kSmallBatch, ///< a token for each of a few sequences, or for one
    kLoneChunk,
    kLargeBatch,
    kMixedBatch, ///< a batch with drafts or chunks. It also counts as large
    kKindCount
  };
  using Shape = std::tuple<const Program *, int, int, int, int>;

  static Kind kindOf(const Step &step);
  static Shape shapeOf(const Program &program, const Step &step);
  static int quotaOf(Entry entry, Kind kind);

  std::map<Shape, Replay> replays;
  std::map<Shape, int> unrecordedSteps;
  std::array<std::array<int, kKindCount>, 2> counts = {}; ///< by Entry
};

} // namespace mlac
