// Finding the best of a list without sorting it.
//
// A listed score is an integer that orders as the float does, and 0 fills the rest of a list.
#pragma once

#include "common.cuh"

namespace mlac {

/// A radix select by `kWarps` warps, which are one warp or the whole block. Each takes a run of the list.
template <int kWarps> class RadixSelect {
public:
  static constexpr int kBins = 256;
  struct Shared {
    alignas(16) int bins[kBins];
    unsigned digit, equalsWanted;
    int above[kWarps], equal[kWarps];
  };

  /// `length` is a multiple of 4.
  MLAC_DEVICE RadixSelect(unsigned *scores, int *slots, int length, int warp, int lane, Shared &shared)
      : scores(scores), slots(slots), warp(warp), lane(lane), shared(shared) {
    const int share = padTo(ceilDiv(length, kWarps), kWarpEntries);
    first = lesser(warp * share, length);
    end = lesser(first + share, length);
  }

  /// Shortens a long list in two passes, where `keepBest` takes six. Each lane has four interleaved parts of its warp's
  /// run. The `count`-th best of all parts' tops is no better than the list's, and so what is worse can go.
  MLAC_DEVICE void dropHopeless(int count) {
    if (count > kWarps * kWarpEntries)
      return;
    unsigned tops[4] = {1, 1, 1, 1};
    forFours</*kUnrolled=*/2>([&](const Vector<unsigned, 4> &four) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        tops[i] = four.at[i] > tops[i] ? four.at[i] : tops[i];
    });
    findThreshold(count, [&](auto visit) {
      for (const unsigned top : tops)
        visit(top);
    });

    int kept = first;
#pragma unroll 1
    for (int start = first; start < end; start += kBatch * kWarpEntries) {
      Vector<unsigned, 4> batch[kBatch];
      Vector<int, 4> batchSlots[kBatch];
      loadBatch(batch, scores, start);
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        if (countHopeful(batch[i]) > 0)
          batchSlots[i] = *reinterpret_cast<const Vector<int, 4> *>(slots + start + i * kWarpEntries + 4 * lane);
      ptx::syncWarp();
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        kept = moveHopeful(batch[i], batchSlots[i], kept);
    }
    end = padTo(kept, 4);
    if (kept + lane < end)
      scores[kept + lane] = 0;
  }

  /// Calls `keep(index, score, slot)` for the best `count`, numbered in the list's order, and returns the worst of
  /// their scores. A single warp may write them over the list.
  template <class Keep> MLAC_DEVICE unsigned keepBest(int count, Keep keep) {
    findThreshold(count, [&](auto visit) { forScores(visit); });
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

  template <int kUnrolled = 1, class Visit> MLAC_DEVICE void forFours(Visit visit) const {
#pragma unroll(kUnrolled)
    for (int start = first; start < end; start += kBatch * kWarpEntries) {
      Vector<unsigned, 4> batch[kBatch];
      loadBatch(batch, scores, start);
#pragma unroll
      for (const Vector<unsigned, 4> &four : batch)
        visit(four);
    }
  }

  template <class Visit> MLAC_DEVICE void forScores(Visit visit) const {
    forFours([&](const Vector<unsigned, 4> &four) {
#pragma unroll
      for (const unsigned score : four.at)
        visit(score);
    });
  }

  /// The `count`-th best of the scores that `forEach` visits. Each 8 bits come from a histogram of those that share the
  /// higher ones.
  template <class ForEach> MLAC_DEVICE void findThreshold(int count, ForEach forEach) {
    threshold = 0;
    equalsWanted = count;
    for (int bin = warp * kWarpLanes + lane; bin < kBins; bin += kWarps * kWarpLanes)
      shared.bins[bin] = 0;
    sync();
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
      forEach([&](unsigned score) {
        if (score != 0 && (score ^ threshold) >> shift < kBins)
          ptx::increment(&shared.bins[score >> shift & (kBins - 1)]);
      });
      sync();
      if (warp == 0)
        takeDigit();
      sync();
      threshold |= shared.digit << shift;
      equalsWanted = static_cast<int>(shared.equalsWanted);
    }
  }

  /// The lanes take the bins from the top down, and leave them empty.
  MLAC_DEVICE void takeDigit() const {
    const int lowest = kBins - (lane + 1) * kLaneBins;
    int bins[kLaneBins];
    int own = 0;
#pragma unroll
    for (int i = 0; i < kLaneBins; i += 4) {
      auto &stored = *reinterpret_cast<Vector<int, 4> *>(shared.bins + lowest + i);
      const Vector<int, 4> four = stored;
      stored = {};
#pragma unroll
      for (int j = 0; j < 4; ++j)
        own += bins[i + j] = four.at[j];
    }
    int higher = sumUpToLane(own, lane) - own;
#pragma unroll
    for (int i = kLaneBins - 1; i >= 0; higher += bins[i--])
      if (higher < equalsWanted && equalsWanted <= higher + bins[i]) {
        shared.digit = lowest + i;
        shared.equalsWanted = equalsWanted - higher;
      }
  }

  MLAC_DEVICE int countHopeful(const Vector<unsigned, 4> &four) const {
    int hopeful = 0;
    for (const unsigned score : four.at)
      hopeful += score >= threshold ? 1 : 0;
    return hopeful;
  }

  /// Moves them, in order, to the list's entries from `to` on, and returns the next.
  MLAC_DEVICE int moveHopeful(const Vector<unsigned, 4> &four, const Vector<int, 4> &fourSlots, int to) const {
    const int own = countHopeful(four);
    const int upToOwn = to + sumUpToLane(own, lane);
    to = upToOwn - own;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (four.at[i] >= threshold) {
        scores[to] = four.at[i];
        slots[to++] = fourSlots.at[i];
      }
    return lastOf(upToOwn);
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

  unsigned *scores;
  int *slots;
  int warp, lane;
  Shared &shared;
  int first = 0, end = 0;
  unsigned threshold = 0; ///< as far as it is known
  int equalsWanted = 0;   ///< among the scores that share those bits
};

} // namespace mlac
