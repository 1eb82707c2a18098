// A block's share of the attention of the decoding sequences: some heads of one sequence, over a part of its context.
#pragma once

#include "merge.cuh"
#include "softmax.cuh"

namespace mlac {

template <class C, int kBlockRows> class DecodeSplit {
  using Splitting = typename C::Splitting;

  int unit, index, number;
  StepSequence sequence;
  Splitting splitting;

public:
  QueryTile<C, kBlockRows> tile;

  MLAC_DEVICE DecodeSplit(const Step &step, int block)
      : unit(block % Splitting::kUnits), index(block / Splitting::kUnits % step.decodes),
        number(block / Splitting::kUnits / step.decodes), sequence(step.sequenceList[index]),
        splitting(step, index, sequence.context),
        tile{{sequence.firstToken, 1, sequence.context, sequence.firstPage},
             unit % C::kCachedHeads,
             unit / C::kCachedHeads * kBlockRows,
             number * splitting.tilesEach * Splitting::kTileKeys,
             lesser((number + 1) * splitting.tilesEach * Splitting::kTileKeys, sequence.context)} {}

  MLAC_DEVICE bool isEmpty() const { return number >= splitting.used; }

  /// Leaves a lane's results for the merge.
  template <class Softmax>
  MLAC_DEVICE void finish(const Softmax &softmax, const typename C::Pointers &pointers, int laneRow, int firstColumn,
                          int lane) const {
    const auto partialRow = [&](int row) { return splitting.rowOf(number, tile.headOf(row)); };
    softmax.template finish<2>(
        tile, laneRow, firstColumn, lane,
        [&](int row) { return static_cast<float *>(pointers.partials) + partialRow(row) * C::kValueWidth; },
        [&](int row, float log) { static_cast<float *>(pointers.logSums)[partialRow(row)] = log; });
  }
};

} // namespace mlac
