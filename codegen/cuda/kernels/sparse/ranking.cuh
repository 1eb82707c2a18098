// How the workers share out the ranking of rows, and how their lists come together. abi/SparseSpecs.h describes them.
#pragma once

#include "sparse/radix_select.cuh"

#include "abi/SparseSpecs.h"

namespace mlac {

/// The tokens that a launch takes, and the splits of each.
template <const auto &S> struct RankedTokens {
  int first, count;
  int workers, splits;

  MLAC_DEVICE explicit RankedTokens(const Step &step)
      : first(S.ranking.takesPrompts ? step.decodeRows : 0),
        count((S.ranking.takesPrompts ? step.tokens : step.decodeRows) - first),
        workers(lesser(step.processors * S.ranking.workersPerProcessor, S.ranking.maxWorkers)),
        splits(greater(workers / count, 1)) {}
};

/// One token's rows.
template <const auto &S> struct RankedRows {
  static constexpr int kCapacity = S.ranking.capacity();
  int count, splitRows;
  int usedSplits, listLength;

  MLAC_DEVICE RankedRows(const Step &step, int token, int splits)
      : count((step.positions[token] + 1) / S.ranking.tokensPerRow),
        splitRows(padTo(ceilDiv(greater(count, 1), splits), Ranking::kTileRows)), usedSplits(ceilDiv(count, splitRows)),
        listLength(lesser(splitRows, kCapacity)) {}

  MLAC_DEVICE bool areAllKept() const { return count <= S.ranking.kept; }
};

/// A worker's list for one token, over one split of its rows.
template <const auto &S> class BestList {
public:
  using Shared = RadixSelect<1>::Shared;
  int first, end; ///< of the rows that it is to be offered, in order

  /// `own` counts among the launch's tokens.
  MLAC_DEVICE BestList(const Step &step, const PointersOf<S> &pointers, const RankedTokens<S> &tokens, int own,
                       int split, int worker, int lane, Shared &shared)
      : pointers(pointers), shared(shared), lane(lane), token(tokens.first + own) {
    const RankedRows<S> rows(step, token, tokens.splits);
    first = split * rows.splitRows;
    end = lesser(first + rows.splitRows, rows.count);
    list = tokens.splits == 1 ? worker * kCapacity : own * tokens.splits * kCapacity + split * rows.listLength;
    keepsAll = rows.areAllKept();
  }

  /// Where the token keeps all of its rows, this chooses them, and none is left to offer.
  MLAC_DEVICE void takeUnranked(const Step &step, int firstPage) {
    if (!keepsAll)
      return;
    for (int row = first + lane; row < end; row += kWarpLanes)
      selection()[row] = cacheSlot<S.ranking.tokensPerRow>(step, firstPage, row);
    end = first;
  }

  MLAC_DEVICE bool hasRoomFor(int rows) const { return listed + rows <= kCapacity; }

  /// The lanes' rows are in order. Any score, a NaN too, beats the first threshold, so the choice is always valid.
  MLAC_DEVICE void offer(float score, int slot, bool exists) {
    const unsigned ordered = toOrdered(score) == 0 ? 1 : toOrdered(score);
    const bool isListed = exists && ordered > threshold;
    const unsigned lanes = ptx::ballot(isListed);
    if (const int index = list + listed + ptx::countOnes(lanes & ((1U << lane) - 1)); isListed) {
      pointers.listedScores[index] = ordered;
      pointers.listedSlots[index] = slot;
    }
    listed += ptx::countOnes(lanes);
  }

  /// Keeps only the best, and raises the threshold to the worst of them.
  MLAC_DEVICE void shorten() {
    if (listed <= S.ranking.kept)
      return;
    threshold = keepBest([&](int index, unsigned score, int slot) {
      pointers.listedScores[list + index] = score;
      pointers.listedSlots[list + index] = slot;
    });
    listed = S.ranking.kept;
    ptx::syncWarp();
  }

  /// After a split that has any rows.
  MLAC_DEVICE void finish(const Step &step) const {
    if (const RankedRows<S> rows(step, token, RankedTokens<S>(step).splits); rows.usedSplits == 1)
      keepBest([&](int index, unsigned, int slot) { selection()[index] = slot; });
    else
      fillUpTo(rows.listLength);
  }

private:
  static constexpr int kCapacity = S.ranking.capacity();

  MLAC_DEVICE int *selection() const { return pointers.selection + Offset{token} * S.ranking.kept; }

  MLAC_DEVICE void fillUpTo(int entries) const {
    for (int index = listed + lane; index < entries; index += kWarpLanes)
      pointers.listedScores[list + index] = 0;
  }

  template <class Keep> MLAC_DEVICE unsigned keepBest(Keep keep) const {
    fillUpTo(padTo(listed, 4));
    return RadixSelect<1>(pointers.listedScores + list, pointers.listedSlots + list, padTo(listed, 4), 0, lane, shared)
        .keepBest(S.ranking.kept, keep);
  }

  const PointersOf<S> &pointers;
  Shared &shared;
  const int lane, token;
  int list;
  bool keepsAll;
  int listed = 0;
  unsigned threshold = 0;
};

template <const auto &S> struct IndexMerge {
  using Select = RadixSelect<S.threads() / kWarpLanes>;
  using Shared = typename Select::Shared;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    const RankedTokens<S> tokens(step);
    const int token = tokens.first + place.block;
    const RankedRows<S> rows(step, token, tokens.splits);
    idle();
    if (rows.areAllKept() || rows.usedSplits == 1)
      return;
    const int list = place.block * tokens.splits * RankedRows<S>::kCapacity;
    int *selection = pointers.selection + Offset{token} * S.ranking.kept;
    const int length = rows.usedSplits * rows.listLength;
    Select select(pointers.listedScores + list, pointers.listedSlots + list, length, place.warp, place.lane, shared);
    if (length >= 8 * S.ranking.kept && length >= 16 * S.threads())
      select.dropHopeless(S.ranking.kept);
    select.keepBest(S.ranking.kept, [&](int index, unsigned, int slot) { selection[index] = slot; });
  }
};

} // namespace mlac
