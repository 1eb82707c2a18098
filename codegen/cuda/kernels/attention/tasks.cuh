// What a block of an attention kernel works on, and where its results go.
//
// Each source of tasks has the present one's `tile`, `exists`, `advance` and `finish`. A block that has none at all
// calls `leave`.
#pragma once

#include "attention/merge.cuh"

namespace mlac {

/// A block's rows of one sequence and cached head, and the keys that it takes for them.
template <const auto &S> struct QueryTile {
  static constexpr int kGroupHeads = S.shape.groupHeads(), kRows = S.tile.rows();
  /// The tensor cores have room for the others, which are left out.
  static constexpr int kUsedRows = S.splits.exists ? S.splits.unitHeads : kRows;

  StepSequence sequence;
  int cachedHead, firstRow;
  int firstKey = 0, endKey = 0;
  /// With a list, the token counts as a sequence whose context is that list. It starts with these keys.
  struct Recent {
    int keys, firstPosition, firstPage;
  } recent = {};

  /// Rows past the sequence's last count as its last token's.
  MLAC_DEVICE int indexOf(unsigned row) const { return lesser(row / kGroupHeads, sequence.tokens - 1); }
  MLAC_DEVICE bool hasRow(int row) const {
    return row < sequence.tokens * kGroupHeads && (kUsedRows == kRows || row < firstRow + kUsedRows);
  }
  MLAC_DEVICE int positionOf(int row) const { return sequence.context - sequence.tokens + indexOf(row); }
  MLAC_DEVICE int tokenOf(int row) const { return sequence.firstToken + indexOf(row); }
  MLAC_DEVICE int headOf(unsigned row) const { return cachedHead * kGroupHeads + row % kGroupHeads; }
  MLAC_DEVICE int keysInReach() const { return positionOf(firstRow + kRows - 1) + 1; }
  /// The row of a prompt's results that one piece leaves for the next.
  MLAC_DEVICE Offset carriedRow(int row) const { return Offset{tokenOf(row)} * S.shape.heads + headOf(row); }
};

/// A lane's place in a tile. Its other row is 8 further on.
struct LanePlace {
  int row, firstColumn, lane;
};

template <const auto &S> class TaskSource {
public:
  QueryTile<S> tile = {};

  MLAC_DEVICE bool exists() const { return tile.firstKey < tile.endKey; }

protected:
  MLAC_DEVICE TaskSource(const Step &step, const PointersOf<S> &pointers) : step(step), pointers(pointers) {}

  template <class Softmax> MLAC_DEVICE void writeOutput(const Softmax &softmax, const LanePlace &lane) const {
    using Output = RowsOf<S.output>;
    softmax.template finish<Output::kAlign>(
        tile, lane, [&](int row) { return Output::to(pointers.output, step, tile.tokenOf(row), tile.headOf(row)); },
        [](int, float) {});
  }

  template <class Softmax, class RowOf>
  MLAC_DEVICE void writePartials(const Softmax &softmax, const LanePlace &lane, RowOf rowOf) const {
    softmax.template finish<2>(
        tile, lane, [&](int row) { return pointers.partials + rowOf(row) * S.shape.valueWidth; },
        [&](int row, float log) { pointers.logSums[rowOf(row)] = log; });
  }

  const Step &step;
  const PointersOf<S> &pointers;
};

/// Some rows of a prompt chunk, over all their keys, or over those of the present piece. A wgmma kernel has one block
/// for each SM, and so takes several.
template <const auto &S> struct PromptTasks : TaskSource<S> {
  using TaskSource<S>::tile;

  MLAC_DEVICE PromptTasks(const Step &step, const PointersOf<S> &pointers, const Place &place)
      : TaskSource<S>(step, pointers), place(place) {
    if (take(place.block) && !this->exists())
      advance();
  }

  /// Some block has keys, waits for the kernel before, and so keeps the chain in order.
  static MLAC_DEVICE void leave() {}

  /// The tasks grow shorter, so the blocks take them back and forth.
  MLAC_DEVICE void advance() {
    tile.endKey = tile.firstKey;
    if constexpr (S.tile.usesWgmma)
      do
        ++round;
      while (take(round * place.blocks + (round % 2 == 0 ? place.block : place.blocks - 1 - place.block)) &&
             !this->exists());
  }

  /// Where a further piece follows, the results wait for it in f32.
  template <class Softmax> MLAC_DEVICE void finish(const Softmax &softmax, const LanePlace &lane) const {
    if constexpr (S.expansion.exists)
      if (tile.endKey < tile.keysInReach())
        return this->writePartials(softmax, lane, [&](int row) { return tile.carriedRow(row); });
    this->writeOutput(softmax, lane);
  }

private:
  /// Whether there are so many tasks.
  MLAC_DEVICE bool take(unsigned number) {
    constexpr int kRows = S.tile.rows(), kAlignment = lesser(S.tile.keys, kPageTokens);
    const Step &step = this->step;
    int index = number / S.shape.cachedHeads;
    for (int next = step.decodes; next < step.sequences; ++next) {
      const StepSequence sequence = sequenceAt<S.cache.group>(step, next);
      const int count =
          sequence.firstToken < step.decodeRows ? 0 : ceilDiv(sequence.tokens * S.shape.groupHeads(), kRows);
      if (index >= count) {
        index -= count;
        continue;
      }
      // The last rows see the most keys, so they start first.
      tile = {sequence, static_cast<int>(number % S.shape.cachedHeads), (count - 1 - index) * kRows};
      tile.firstKey = windowStart(tile.positionOf(tile.firstRow), S.shape.window) / kAlignment * kAlignment;
      tile.endKey = tile.keysInReach();
      if constexpr (S.expansion.exists) {
        const int pieceKey = (step.pieceStart - sequence.firstPage) * kPageTokens;
        tile.firstKey = greater(pieceKey, 0);
        tile.endKey = lesser(tile.endKey, pieceKey + step.piecePages * kPageTokens);
      }
      return true;
    }
    return false;
  }

  const Place &place;
  int round = 0;
};

/// Some heads of a step's only token, over one of its even splits.
template <const auto &S> struct SplitTask : TaskSource<S> {
  using TaskSource<S>::tile;

  MLAC_DEVICE SplitTask(const Step &step, const PointersOf<S> &pointers, const Place &place)
      : TaskSource<S>(step, pointers), number(place.block / S.splits.units) {
    const int unit = place.block % S.splits.units;
    const StepSequence sequence = sequenceAt<S.cache.group>(step, 0);
    const Splitting<S> splitting(step);
    const int firstTile = splitting.firstTile + number * splitting.tilesEach;
    tile = {{0, 1, sequence.context, sequence.firstPage},
            unit % S.shape.cachedHeads,
            unit / S.shape.cachedHeads * S.splits.unitHeads,
            firstTile * S.tile.keys,
            lesser((firstTile + splitting.tilesEach) * S.tile.keys, sequence.context)};
  }

  static MLAC_DEVICE void leave() { idle(); }
  MLAC_DEVICE void advance() { tile.endKey = tile.firstKey; }

  template <class Softmax> MLAC_DEVICE void finish(const Softmax &softmax, const LanePlace &lane) const {
    this->writePartials(softmax, lane, [&](int row) { return Splitting<S>::rowOf(number, tile.headOf(row)); });
  }

  int number;
};

/// A gang member's part of the tasks that schedule.cuh has listed.
template <const auto &S> struct GangTasks : TaskSource<S> {
  using TaskSource<S>::tile;
  static constexpr int kMembers = S.gangs.members(), kHeads = S.gangs.cachedHeads;

  MLAC_DEVICE GangTasks(const Step &step, const PointersOf<S> &pointers, const Place &place)
      : TaskSource<S>(step, pointers), member(place.block % kMembers) {
    if (const int gang = place.block / kMembers; gang < gangCount<S>(step))
      take(gang);
    if (!this->exists())
      advance();
  }

  static MLAC_DEVICE void leave() { idle(); }
  MLAC_DEVICE void advance() {
    tile.endKey = tile.firstKey;
    if (next != 0)
      take(next);
  }

  template <class Softmax> MLAC_DEVICE void finish(const Softmax &softmax, const LanePlace &lane) const {
    if (slot == kNoSlot)
      return this->writeOutput(softmax, lane);
    this->writePartials(softmax, lane, [&](int row) {
      return slotRow<S>(slot, member % kHeads, member / kHeads * S.tile.rows() + row - tile.firstRow);
    });
  }

private:
  MLAC_DEVICE void take(int index) {
    const AttentionTask task = loadFreshRecord(this->pointers.tasks + index);
    tile = {task.sequence, task.cachedHead + member % kHeads, task.firstRow + member / kHeads * S.tile.rows(),
            task.firstKey, task.endKey};
    // A split whose keys all lie ahead of its rows still owes the merge its weight of 0.
    if (this->exists())
      tile.endKey = greater(lesser(tile.endKey, tile.keysInReach()), tile.firstKey + 1);
    slot = task.slot;
    next = task.next;
  }

  int member, slot = kNoSlot, next = 0;
};

/// Some heads of one token, over a split of its list. The blocks walk these tasks.
template <const auto &S> struct ListTasks : TaskSource<S> {
  using TaskSource<S>::tile;

  MLAC_DEVICE ListTasks(const Step &step, const PointersOf<S> &pointers, const Place &place)
      : TaskSource<S>(step, pointers), stride(place.blocks), number(place.block - stride) {
    advance();
  }

  static MLAC_DEVICE void leave() { idle(); }
  MLAC_DEVICE void advance() {
    tile.endKey = tile.firstKey;
    const int tasks = this->step.tokens * Listing<S>::splitsIn(this->step) * kUnits;
    while (!this->exists() && (number += stride) < tasks)
      take();
  }

  template <class Softmax> MLAC_DEVICE void finish(const Softmax &softmax, const LanePlace &lane) const {
    const Listing<S> listing(this->step, tile.sequence.firstToken);
    if (listing.used == 1)
      return this->writeOutput(softmax, lane);
    const int split = number / kUnits % listing.splits;
    this->writePartials(softmax, lane, [&](int row) { return listing.rowOf(split, tile.headOf(row)); });
  }

private:
  static constexpr int kUnits = S.tokenSplits.units;

  MLAC_DEVICE void take() {
    const Step &step = this->step;
    const Listing<S> listing(step, number / kUnits / Listing<S>::splitsIn(step));
    const int sequence = sequenceOf(step, listing.token);
    const int unit = number % kUnits;
    const int firstKey = number / kUnits % listing.splits * listing.splitKeys;
    tile = {{listing.token, 1, listing.keys, sequenceAt<S.cache.group>(step, sequence).firstPage},
            unit % S.shape.cachedHeads,
            unit / S.shape.cachedHeads * S.tile.rows(),
            firstKey,
            lesser(firstKey + listing.splitKeys, listing.keys)};
    if constexpr (S.list.recent > 0)
      tile.recent = {listing.recentKeys, step.positions[listing.token] + 1 - listing.recentKeys,
                     sequenceAt<S.recent.group>(step, sequence).firstPage};
  }

  int stride, number;
};

template <const auto &S>
using TasksOf = Pick<S.list.exists, ListTasks<S>,
                     Pick<S.gangs.exists, GangTasks<S>, Pick<S.splits.exists, SplitTask<S>, PromptTasks<S>>>>;

} // namespace mlac
