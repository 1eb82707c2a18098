// How a decoding sequence's context is split over blocks, and how their results come together.
//
// Split s gives its own softmax-weighted values o_s, and l_s = log2 of its sum of 2^score. The result is the mean of
// the o_s with weights 2^l_s.
#pragma once

#include "common.cuh"

namespace mlac {

/// It follows from device memory alone, so a recorded step replays as the context grows.
template <class C> struct Splitting : C {
  int splits;    ///< that each sequence has room for
  int tilesEach; ///< tiles of keys in one split
  int used;      ///< splits that have any keys
  int sequence;

  MLAC_DEVICE Splitting(const Step &step, int sequence, int context) : sequence(sequence) {
    const int blocks = lesser(step.processors * C::kBlocksPerProcessor, C::kMaxBlocks);
    const int tiles = ceilDiv(context, C::kTileKeys);
    splits = greater(blocks / (step.decodes * C::kUnits), 1);
    tilesEach = ceilDiv(tiles, splits);
    used = ceilDiv(tiles, tilesEach);
  }

  /// The row of the partial results, and the entry of the log sums.
  MLAC_DEVICE Offset rowOf(int split, int head) const { return (Offset{sequence} * splits + split) * C::kHeads + head; }
};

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

/// The whole block merges `kColumns` of one head, from `firstColumn` on, and calls `write(column, four values)`. Each
/// thread takes four columns of some of the splits.
template <int kThreads, int kColumns, class Split, class Pointers, class Write>
MLAC_DEVICE void mergeSplits(const Split &splitting, const Pointers &pointers, int head, int firstColumn, int thread,
                             MergeScratch<kThreads> &scratch, Write write) {
  constexpr int kQuads = kColumns / 4, kShares = lesser(kThreads / kQuads, 16), kBatch = kShares == 16 ? 9 : 4;
  const int column = firstColumn + thread % kQuads * 4;
  const int share = thread / kQuads;
  const bool exists = share < kShares && column < Split::kWidth;

  RunningMean mean;
  for (int first = share; exists && first < splitting.used; first += kBatch * kShares) {
    // The loads of a batch are in flight together. 16 shares of 9 take a split from each SM at once.
    Floats<4> values[kBatch] = {};
    float logs[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      logs[i] = -2e30F;
      if (const int split = first + i * kShares; split < splitting.used) {
        values[i] = load<4>(static_cast<const float *>(pointers.partials) +
                            splitting.rowOf(split, head) * Split::kWidth + column);
        logs[i] = static_cast<const float *>(pointers.logSums)[splitting.rowOf(split, head)];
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

template <class C> struct Merge {
  using Splitting = typename C::Splitting;
  using Shared = MergeScratch<C::kThreads>;
  static constexpr int kPieces = ceilDiv(Splitting::kWidth, C::kColumns);

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers,
                              Shared &shared) {
    ptx::releaseNext();
    const int head = place.block / kPieces % Splitting::kHeads;
    const int sequence = place.block / kPieces / Splitting::kHeads; // and its token's row
    const Splitting splitting(step, sequence, step.sequenceList[sequence].context);
    auto *output = C::Output::to(pointers.output, step, sequence, head);
    ptx::awaitPrevious();
    mergeSplits<C::kThreads, C::kColumns>(
        splitting, pointers, head, place.block % kPieces * C::kColumns, place.thread, shared,
        [&](int column, const Floats<4> &values) { storeAligned<C::Output::kAlign>(output + column, values); });
  }
};

} // namespace mlac
