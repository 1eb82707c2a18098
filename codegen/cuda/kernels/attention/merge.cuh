// Where the splits of a context leave their results, and how those come together.
//
// Split s gives its own softmax-weighted values o_s, and l_s = log2 of its sum of 2^score. The result is the mean of
// the o_s with weights 2^l_s.
#pragma once

#include "common.cuh"

#include "abi/AttentionSpecs.h"

namespace mlac {

/// The even splits of one token. They follow from device memory alone, so a recorded step replays as the context grows.
template <const auto &S> struct Splitting {
  int firstTile, tilesEach; ///< of keys
  int used;                 ///< splits that have any keys

  MLAC_DEVICE explicit Splitting(const Step &step) {
    const int context = step.sequenceList[0].context;
    const int blocks = lesser(step.processors * S.splits.blocksPerProcessor, EvenSplits::kMaxBlocks);
    firstTile = windowStart(context - 1, S.splits.window) / S.splits.tileKeys;
    const int tiles = ceilDiv(context, S.splits.tileKeys) - firstTile;
    tilesEach = ceilDiv(tiles, greater(blocks / S.splits.units, 1));
    used = ceilDiv(tiles, tilesEach);
  }

  /// The row of the partial results, and the entry of the log sums.
  static MLAC_DEVICE Offset rowOf(int split, int head) { return Offset{split} * S.splits.heads + head; }
};

/// The list of one token, and its splits.
template <const auto &S> struct Listing {
  int token, splits;
  int recentKeys, keys;
  int splitKeys, used;

  MLAC_DEVICE Listing(const Step &step, int token)
      : token(token), splits(splitsIn(step)), recentKeys(lesser(step.positions[token] + 1, S.list.recent)),
        keys(recentKeys) {
    if constexpr (S.list.tokensPerRow > 0) {
      const int rows = (step.positions[token] + 1) / S.list.tokensPerRow;
      keys += S.list.selected > 0 ? lesser(rows, S.list.selected) : rows;
    }
    splitKeys = padTo(ceilDiv(keys, splits), S.tokenSplits.tileKeys);
    used = ceilDiv(keys, splitKeys);
  }

  static MLAC_DEVICE int splitsIn(const Step &step) {
    const int blocks = lesser(step.processors * S.tokenSplits.blocksPerProcessor, EvenSplits::kMaxBlocks);
    return greater(blocks / (S.tokenSplits.units * step.tokens), 1);
  }
  MLAC_DEVICE Offset rowOf(int split, int head) const {
    return (Offset{token} * splits + split) * S.tokenSplits.heads + head;
  }
};

template <const auto &S> MLAC_DEVICE int gangCount(const Step &step) {
  return Gangs::count(step.processors, S.gangs.blocksPerProcessor, S.gangs.members());
}

/// The same row for a gang's slot, and a row of one of its unit's cached heads.
template <const auto &S> MLAC_DEVICE Offset slotRow(int slot, int cachedHead, int row) {
  return Offset{slot} * S.gangs.slotRows() + cachedHead * S.gangs.unitRows() + row;
}

/// A weighted mean in progress, with weights 2^l kept relative to the largest l so far.
struct RunningMean {
  Floats<4> sum = {};
  float top = -1e30F, weight = 0;

  /// Adds `part(i)` for each i below `kCount`. With the new top found first, the parts do not wait for each other.
  template <int kCount, class Part> MLAC_DEVICE void add(Part part) {
    float newTop = top;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      newTop = ptx::larger(newTop, part(i).top);
    RunningMean total = {{}, newTop, 0};
#pragma unroll
    for (int i = -1; i < kCount; ++i) {
      const RunningMean next = i < 0 ? *this : part(i);
      const float factor = ptx::exp2(next.top - newTop);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        total.sum.at[j] += next.sum.at[j] * factor;
      total.weight += next.weight * factor;
    }
    *this = total;
  }
};

template <int kThreads> struct MergeScratch {
  Floats<4> sums[kThreads];
  Floats<2> topsAndWeights[kThreads];
};
static_assert(sizeof(MergeScratch<kWarpLanes>) == kWarpLanes * kMergeBytesPerThread);

/// The whole block merges `kColumns` of one head, from `firstColumn` on, and calls `write(column, four values)`. Each
/// thread takes four columns of some of the splits.
template <int kThreads, int kColumns, int kWidth, bool kExpectsMany = false, class Split, class Pointers, class Write>
MLAC_DEVICE void mergeSplits(const Split &splitting, const Pointers &pointers, int head, int firstColumn, int thread,
                             MergeScratch<kThreads> &scratch, Write write) {
  constexpr int kQuads = kColumns / 4, kShares = lesser(kThreads / kQuads, 16),
                kBatch = kShares >= 8 || kExpectsMany ? 9 : 4;
  const int column = firstColumn + thread % kQuads * 4;
  const int share = thread / kQuads;
  const bool exists = share < kShares && column < kWidth;

  RunningMean mean;
  for (int first = share; exists && first < splitting.used; first += kBatch * kShares) {
    // The loads of a batch are in flight together. 16 shares of 9 take a split from each SM at once.
    Floats<4> values[kBatch] = {};
    float logs[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      logs[i] = -2e30F;
      if (const int split = first + i * kShares; split < splitting.used) {
        values[i] = load<4>(pointers.partials + splitting.rowOf(split, head) * kWidth + column);
        logs[i] = pointers.logSums[splitting.rowOf(split, head)];
      }
    }
    mean.add<kBatch>([&](int i) { return RunningMean{values[i], logs[i], 1}; });
  }

  if constexpr (kShares > 1) {
    scratch.sums[thread] = mean.sum;
    scratch.topsAndWeights[thread] = {mean.top, mean.weight};
    ptx::syncBlock();
  }
  if (!exists || share != 0)
    return;
  mean.add<kShares - 1>([&](int i) {
    const int other = thread + (i + 1) * kQuads;
    return RunningMean{scratch.sums[other], scratch.topsAndWeights[other].at[0], scratch.topsAndWeights[other].at[1]};
  });
  const float factor = ptx::reciprocal(mean.weight);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    mean.sum.at[i] *= factor;
  write(column, mean.sum);
}

template <const auto &S> struct Merge {
  using Shared = MergeScratch<S.threads()>;
  using Output = RowsOf<S.output>;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    ptx::releaseNext();
    const int head = place.block / S.pieces();
    const Splitting<S> splitting(step);
    auto *output = Output::to(pointers.output, step, 0, head);
    ptx::awaitPrevious();
    mergeSplits<S.threads(), S.columns(), S.splits.width>(
        splitting, pointers, head, place.block % S.pieces() * S.columns(), place.thread, shared,
        [&](int column, const Floats<4> &values) { storeAligned<Output::kAlign>(output + column, values); });
  }
};

template <const auto &S> struct MergeTokens {
  using Shared = MergeScratch<S.threads()>;
  using Output = RowsOf<S.output>;
  static constexpr int kPieces = S.pieces(), kItems = S.tokenSplits.heads * kPieces;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    idle();
#pragma unroll 1
    for (int item = place.block; item < step.tokens * kItems; item += place.blocks) {
      const Listing<S> listing(step, item / kItems);
      if (listing.used == 1)
        continue;
      const int head = item % kItems / kPieces;
      auto *output = Output::to(pointers.output, step, listing.token, head);
      mergeSplits<S.threads(), S.columns(), S.tokenSplits.width>(
          listing, pointers, head, item % kPieces * S.columns(), place.thread, shared,
          [&](int column, const Floats<4> &values) { storeAligned<Output::kAlign>(output + column, values); });
      ptx::syncBlock();
    }
  }
};

template <const auto &S> struct MergeUnits {
  using Shared = MergeScratch<S.threads()>;
  using Output = RowsOf<S.output>;
  static constexpr int kGroupHeads = S.gangs.shape.groupHeads(), kHeads = S.gangs.cachedHeads, kPieces = S.pieces();

  struct Splits {
    int used, firstSlot, cachedHead;

    MLAC_DEVICE Offset rowOf(int split, int row) const {
      return slotRow<S>(split == 0 ? firstSlot : (firstSlot & ~1) + 2 * split, cachedHead, row);
    }
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    ptx::releaseNext();
    // No unit has more rows than all short chunks together.
    const unsigned rows = lesser(greater(step.decodeRows - step.decodes, 1) * kGroupHeads, S.gangs.unitRows());
    const unsigned items = loadFreshRecord(pointers.splitUnits).splits * rows * kHeads * kPieces;
#pragma unroll 1
    for (unsigned item = place.block; item < items; item += place.blocks) {
      const SplitUnit unit = loadFreshRecord(pointers.splitUnits + 1 + item / (kHeads * kPieces) / rows);
      const int cachedHead = item / kPieces % kHeads;
      const int own = item / (kHeads * kPieces) % rows;
      const int row = unit.firstRow + own;
      if (row >= unit.tokens * kGroupHeads)
        continue;
      auto *output = Output::to(pointers.output, step, unit.firstToken + row / kGroupHeads,
                                (unit.cachedHead + cachedHead) * kGroupHeads + row % kGroupHeads);
      ptx::awaitPrevious();
      mergeSplits<S.threads(), S.columns(), S.gangs.shape.valueWidth, S.expectsMany>(
          Splits{unit.splits, unit.firstSlot, cachedHead}, pointers, own, item % kPieces * S.columns(), place.thread,
          shared, [&](int column, const Floats<4> &values) { storeAligned<Output::kAlign>(output + column, values); });
      ptx::syncBlock();
    }
    ptx::awaitPrevious();
  }
};

} // namespace mlac
