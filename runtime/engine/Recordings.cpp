#include "runtime/engine/Recordings.h"

namespace mlac {
namespace {

/// Every count of a few tokens, in two programs: one for short contexts and one for long.
constexpr int kQuota = 2 * Recordings::kFewTokens;
/// The kernels of a large batch are long enough to hide their launches, so it must recur more often.
constexpr int kSmallStepsUnrecorded = 2, kLargeStepsUnrecorded = 16;

} // namespace

Recordings::Kind Recordings::kindOf(const Step &step) {
  if (step.decodes != step.tokens)
    return step.sequences == 1 ? kLoneChunk : kMixedBatch;
  return step.tokens > kFewTokens ? kLargeBatch : kSmallBatch;
}

Recordings::Shape Recordings::shapeOf(const Program &program, const Step &step) {
  return {&program, step.tokens, step.sequences, step.decodes, step.outputs};
}

int Recordings::quotaOf(Entry entry, Kind kind) {
  if (entry == Entry::Draft && kind >= kLargeBatch) // its few launches gain least from a recording
    return 0;
  // Mixed batches come in the most sizes, and must leave some recordings to the plain ones.
  return kind == kMixedBatch ? kQuota / 2 : kQuota;
}

int Recordings::mostOf(Entry entry) {
  return quotaOf(entry, kSmallBatch) + quotaOf(entry, kLoneChunk) + quotaOf(entry, kLargeBatch);
}

const Recordings::Replay *Recordings::find(const Program &program, const Step &step) const {
  const auto found = replays.find(shapeOf(program, step));
  return step.decodeRows != step.tokens || found == replays.end() ? nullptr : &found->second;
}

bool Recordings::admits(Entry entry, const Step &step) const {
  // Prompt chunks come in too many sizes to record, and are long enough to hide their launches.
  if (step.decodeRows != step.tokens || step.tokens > step.sequences * kFewTokens)
    return false;
  const auto hasRoom = [&](Kind kind) { return counts[static_cast<size_t>(entry)][kind] < quotaOf(entry, kind); };
  const Kind kind = kindOf(step);
  return hasRoom(kind) && (kind != kMixedBatch || hasRoom(kLargeBatch));
}

bool Recordings::noteUnrecorded(Entry entry, const Program &program, const Step &step) {
  if (!admits(entry, step))
    return false;
  const int patience = kindOf(step) >= kLargeBatch ? kLargeStepsUnrecorded : kSmallStepsUnrecorded;
  return step.sequences == 1 || ++unrecordedSteps[shapeOf(program, step)] > patience;
}

void Recordings::add(Entry entry, const Program &program, const Step &step, Replay replay) {
  replays.emplace(shapeOf(program, step), std::move(replay));
  auto &taken = counts[static_cast<size_t>(entry)];
  const Kind kind = kindOf(step);
  ++taken[kind];
  taken[kLargeBatch] += kind == kMixedBatch ? 1 : 0;
}

} // namespace mlac
