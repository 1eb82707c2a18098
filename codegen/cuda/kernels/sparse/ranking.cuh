// Finding the best of a list without sorting it. abi/SparseSpecs.h describes the lists.
//
// A listed score is an integer that orders as the float does, and 0 fills the rest of a list.
#pragma once

#include "common.cuh"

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

/// A radix select by `kWarps` warps, which are one warp or the whole block. Each takes a run of the list.
template <int kWarps> class RadixSelect {
public:
  static constexpr int kBins = 256;
  struct Shared {
    int bins[kBins];
    int above[kWarps], equal[kWarps];
  };

  /// `length` is a multiple of 4.
  MLAC_DEVICE RadixSelect(const unsigned *scores, const int *slots, int length, int warp, int lane, Shared &shared)
      : scores(scores), slots(slots), warp(warp), lane(lane), shared(shared) {
    const int share = padTo(ceilDiv(length, kWarps), kWarpEntries);
    first = warp * share;
    end = lesser(first + share, length);
  }

  /// Calls `keep(index, score, slot)` for the best `count`, numbered in the list's order, and returns the worst of
  /// their scores. A single warp may write them over the list.
  template <class Keep> MLAC_DEVICE unsigned keepBest(int count, Keep keep) {
    equalsWanted = count;
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8)
      findDigit(shift);
    Tally before = tallyOfEarlierWarps();
#pragma unroll 1
    for (int start = first; start < end; start += kBatch * kWarpEntries) {
      Vector<unsigned, 4> batch[kBatch];
      Vector<int, 4> batchSlots[kBatch];
      loadBatch(batch, scores, start);
      loadBatch(batchSlots, slots, start);
      ptx::syncWarp();
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        keepAmong(batch[i], batchSlots[i], before, keep);
    }
    return threshold;
  }

private:
  /// A lane loads four neighbours, and has a batch of such loads in flight.
  static constexpr int kWarpEntries = 4 * kWarpLanes, kBatch = 4, kLaneBins = kBins / kWarpLanes;

  /// Scores against the threshold.
  struct Tally {
    int above = 0, equal = 0;
  };

  static MLAC_DEVICE void sync() { kWarps == 1 ? ptx::syncWarp() : ptx::syncBlock(); }
  static MLAC_DEVICE int lastOf(int sums) { return ptx::shuffle(sums, kWarpLanes - 1); }

  template <class T> MLAC_DEVICE void loadBatch(Vector<T, 4> (&batch)[kBatch], const T *list, int start) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = start + i * kWarpEntries + 4 * lane;
      batch[i] = index < end ? *reinterpret_cast<const Vector<T, 4> *>(list + index) : Vector<T, 4>{};
    }
  }

  template <class Visit> MLAC_DEVICE void forScores(Visit visit) const {
#pragma unroll 1
    for (int start = first; start < end; start += kBatch * kWarpEntries) {
      Vector<unsigned, 4> batch[kBatch];
      loadBatch(batch, scores, start);
#pragma unroll
      for (int i = 0; i < 4 * kBatch; ++i)
        visit(batch[i / 4].at[i % 4]);
    }
  }

  /// The threshold's next 8 bits, from a histogram of the scores that share its higher ones.
  MLAC_DEVICE void findDigit(int shift) {
    sync();
    for (int bin = warp * kWarpLanes + lane; bin < kBins; bin += kWarps * kWarpLanes)
      shared.bins[bin] = 0;
    sync();
    forScores([&](unsigned score) {
      if (score != 0 && (score ^ threshold) >> shift < kBins)
        ptx::increment(&shared.bins[score >> shift & (kBins - 1)]);
    });
    sync();

    // Each warp finds it for itself. The lanes take the bins from the top down.
    const int topBin = kBins - 1 - lane * kLaneBins;
    int own = 0;
#pragma unroll
    for (int i = 0; i < kLaneBins; ++i)
      own += shared.bins[topBin - i];
    int higher = sumUpToLane(own, lane) - own;
    unsigned digit = 0;
    unsigned wanted = 0;
#pragma unroll
    for (int i = 0; i < kLaneBins; ++i) {
      const int inBin = shared.bins[topBin - i];
      if (higher < equalsWanted && equalsWanted <= higher + inBin) {
        digit = topBin - i;
        wanted = equalsWanted - higher;
      }
      higher += inBin;
    }
    threshold |= ptx::warpMax(digit) << shift;
    equalsWanted = static_cast<int>(ptx::warpMax(wanted));
  }

  MLAC_DEVICE void count(Tally &tally, unsigned score) const {
    tally.above += score > threshold ? 1 : 0;
    tally.equal += score == threshold ? 1 : 0;
  }

  MLAC_DEVICE Tally tallyOfEarlierWarps() const {
    if constexpr (kWarps == 1)
      return {};
    Tally own;
    forScores([&](unsigned score) { count(own, score); });
    own = {sumUpToLane(own.above, lane), sumUpToLane(own.equal, lane)};
    if (lane == kWarpLanes - 1) {
      shared.above[warp] = own.above;
      shared.equal[warp] = own.equal;
    }
    sync();
    return {lastOf(sumUpToLane(lane < warp ? shared.above[lane] : 0, lane)),
            lastOf(sumUpToLane(lane < warp ? shared.equal[lane] : 0, lane))};
  }

  /// Of the scores that equal the threshold, the earliest are kept.
  template <class Keep>
  MLAC_DEVICE void keepAmong(const Vector<unsigned, 4> &four, const Vector<int, 4> &fourSlots, Tally &before,
                             Keep &keep) const {
    Tally own;
    for (const unsigned score : four.at)
      count(own, score);
    const int both = sumUpToLane(own.above << 16 | own.equal, lane);
    Tally earlier = {before.above + (both >> 16) - own.above, before.equal + (both & 0xffff) - own.equal};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (four.at[i] > threshold || (four.at[i] == threshold && earlier.equal < equalsWanted))
        keep(earlier.above + lesser(earlier.equal, equalsWanted), four.at[i], fourSlots.at[i]);
      count(earlier, four.at[i]);
    }
    before = {lastOf(earlier.above), lastOf(earlier.equal)};
  }

  const unsigned *scores;
  const int *slots;
  int warp, lane;
  Shared &shared;
  int first = 0, end = 0;
  unsigned threshold = 0; ///< as far as it is known
  int equalsWanted = 0;   ///< among the scores that share those bits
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
    Select(pointers.listedScores + list, pointers.listedSlots + list, rows.usedSplits * rows.listLength, place.warp,
           place.lane, shared)
        .keepBest(S.ranking.kept, [&](int index, unsigned, int slot) { selection[index] = slot; });
  }
};

} // namespace mlac
