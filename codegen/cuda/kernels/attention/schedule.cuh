// Deals out the decodes' attention among the gangs of abi/AttentionSpecs.h. Lengths count tiles of keys.
//
// It releases the next kernel only once its tables are written, so every later kernel may read them before its wait.
#pragma once

#include "attention/merge.cuh"

namespace mlac {

template <const auto &S> struct Schedule {
  static constexpr int kThreads = S.threads(), kTileKeys = S.gangs.tileKeys, kUnitRows = S.gangs.unitRows();
  static constexpr int kHeadRuns = S.gangs.shape.cachedHeads / S.gangs.cachedHeads;
  /// Starting a task and storing its results take about as long as 128 keys.
  static constexpr int kTaskCost = ceilDiv(128, kTileKeys);
  /// The partial results of many rows weigh more than a tile of keys.
  static constexpr int kLeastStretch = S.gangs.tileRows >= 64 ? 2 : 1;

  struct Shared {
    int warpSums[kWarpLanes];
    int starts[kThreads], firstUnits[kThreads]; ///< of each sequence
    int splitUnits;
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    Schedule(step, place, pointers, shared).run();
  }

private:
  /// A sequence's units, which all have the same tiles.
  struct Work {
    StepSequence sequence;
    int units, firstTile, tiles;
  };
  struct Sums {
    int before, all;
  };

  MLAC_DEVICE Schedule(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared)
      : step(step), place(place), pointers(pointers), shared(shared), gangs(gangCount<S>(step)) {}

  MLAC_DEVICE void run() {
    const Work own = workOf(place.thread);
    const Sums unitSums = sumOverThreads(own.units);
    units = unitSums.all;
    chooseStretch(own);
    const Sums lengths = sumOverThreads(own.units * lengthOf(own));
    shared.starts[place.thread] = lengths.before;
    shared.firstUnits[place.thread] = unitSums.before;
    if (place.thread == 0)
      shared.splitUnits = 0;
    ptx::syncBlock();

    ptx::awaitPrevious();
    for (int index = place.thread; index < gangs + units; index += kThreads)
      if (index >= gangs)
        listUnit(index - gangs);
      else if (index * stretch < lengths.all)
        listGang(index);
      else
        pointers.tasks[index] = {};
    ptx::syncBlock();
    if (place.thread == 0)
      pointers.splitUnits[0] = {.splits = shared.splitUnits};
    ptx::publishWrites();
    ptx::syncBlock();
    ptx::releaseNext();
  }

  MLAC_DEVICE Work workOf(int number) const {
    const bool takesSingles = S.decodes == Decodes::Singles;
    const int index = takesSingles ? number : step.decodes + number;
    if (index >= (takesSingles ? step.decodes : step.sequences))
      return {};
    const StepSequence sequence = sequenceAt<S.group>(step, index);
    if (sequence.firstToken >= step.decodeRows)
      return {};
    const int firstTile = windowStart(sequence.context - sequence.tokens, S.gangs.shape.window) / kTileKeys;
    return {sequence, ceilDiv(sequence.tokens * S.gangs.shape.groupHeads(), kUnitRows) * kHeadRuns, firstTile,
            ceilDiv(sequence.context, kTileKeys) - firstTile};
  }

  /// A gang that keeps to one unit starts only one task. So that is preferred, unless it leaves too many gangs idle.
  MLAC_DEVICE void chooseStretch(const Work &own) {
    const int tiles = sumOverThreads(own.units * own.tiles).all;
    const int flowing = greater(ceilDiv(tiles + kTaskCost * units, gangs), kLeastStretch);
    for (stretch = greater(ceilDiv(tiles, gangs), kLeastStretch); units <= gangs && stretch <= flowing; ++stretch)
      if (sumOverThreads(own.units * ceilDiv(own.tiles, stretch)).all <= gangs) {
        keepsToUnits = true;
        return;
      }
    stretch = flowing;
  }

  /// Of one unit, with the gap that follows its tiles.
  MLAC_DEVICE int lengthOf(const Work &work) const {
    return keepsToUnits ? padTo(work.tiles, stretch) : work.tiles + kTaskCost;
  }

  MLAC_DEVICE void listGang(int gang) const {
    const int number = lastAtMost(shared.starts, gang * stretch);
    const Work work = workOf(number);
    pointers.tasks[gang] = taskOf(work, number, (gang * stretch - shared.starts[number]) / lengthOf(work), gang);
  }

  MLAC_DEVICE void listUnit(int unit) const {
    const int number = lastAtMost(shared.firstUnits, unit);
    const Work work = workOf(number);
    const int own = unit - shared.firstUnits[number];
    if (const int start = shared.starts[number] + own * lengthOf(work); start % stretch != 0)
      pointers.tasks[gangs + unit] = taskOf(work, number, own, start / stretch);
  }

  /// A gang's share of the `own`-th unit of sequence `number`. It has no keys where the gang starts in the gap.
  MLAC_DEVICE AttentionTask taskOf(const Work &work, int number, int own, int gang) const {
    const int start = shared.starts[number] + own * lengthOf(work) - gang * stretch; // from the gang's own
    const int first = greater(-start, 0);
    const int end = lesser(work.tiles, stretch - start);
    const int following = shared.firstUnits[number] + own + 1;
    const AttentionTask task = {work.sequence,
                                own % kHeadRuns * S.gangs.cachedHeads,
                                own / kHeadRuns * kUnitRows,
                                (work.firstTile + first) * kTileKeys,
                                lesser((work.firstTile + end) * kTileKeys, work.sequence.context),
                                first == 0 && end == work.tiles ? kNoSlot : 2 * gang + (start > 0 ? 1 : 0),
                                following < units && start + lengthOf(work) < stretch ? gangs + following : 0};
    if (first == 0 && end < work.tiles)
      pointers.splitUnits[1 + ptx::increment(&shared.splitUnits)] = {work.sequence.firstToken,
                                                                     work.sequence.tokens,
                                                                     task.cachedHead,
                                                                     task.firstRow,
                                                                     task.slot,
                                                                     ceilDiv(start + work.tiles, stretch)};
    return task;
  }

  static MLAC_DEVICE int lastAtMost(const int (&rising)[kThreads], int value) {
    int found = 0;
    for (int jump = 512; jump > 0; jump /= 2)
      found += found + jump < kThreads && rising[found + jump] <= value ? jump : 0;
    return found;
  }

  MLAC_DEVICE Sums sumOverThreads(int value) const {
    const int inWarp = sumUpToLane(value, place.lane);
    ptx::syncBlock(); // the last sums have been read
    if (place.lane == kWarpLanes - 1)
      shared.warpSums[place.warp] = inWarp;
    ptx::syncBlock();
    const int warpSum = place.lane < kThreads / kWarpLanes ? shared.warpSums[place.lane] : 0;
    const int warps = sumUpToLane(warpSum, place.lane);
    return {ptx::shuffle(warps - warpSum, place.warp) + inWarp - value, ptx::shuffle(warps, kWarpLanes - 1)};
  }

  const Step &step;
  const Place &place;
  const PointersOf<S> &pointers;
  Shared &shared;
  const int gangs;
  int units = 0;
  int stretch = 0; ///< of each gang
  bool keepsToUnits = false;
};

} // namespace mlac
