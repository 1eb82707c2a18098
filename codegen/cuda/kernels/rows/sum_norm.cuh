// A sum into the residual stream, and the RMS norm that follows it. A block takes a row, and keeps it in its registers.
#pragma once

#include "common.cuh"

#include "abi/RowSpecs.h"

namespace mlac {

template <const auto &S> struct SumNorm {
  static constexpr int kWarps = S.threads() / kWarpLanes, kStride = 4 * S.threads();
  static constexpr int kTurns = ceilDiv(S.width, kStride);

  struct Shared {
    float warpSquares[kWarps];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    const int row = place.block;
    // Threads past the row's end repeat its last columns, and store nothing.
    const auto columnAt = [&](int turn) { return lesser(turn * kStride + 4 * place.thread, S.width - 4); };
    const auto exists = [&](int turn) { return turn * kStride + 4 * place.thread < S.width; };
    ptx::releaseNext();
    Floats<4> gains[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn)
      gains[turn] = load<4>(pointers.norm + columnAt(turn));
    ptx::awaitPrevious();

    Floats<4> sums[kTurns];
    float squares = 0;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      sums[turn] = sumAt(pointers, row, columnAt(turn));
      for (const float value : sums[turn].at)
        squares += exists(turn) ? value * value : 0;
    }
    if (const float sum = warpSum(squares); place.lane == 0)
      shared.warpSquares[place.warp] = sum;
    ptx::syncBlock();
    const float factor =
        inverseRms(warpSum(place.lane < kWarps ? shared.warpSquares[place.lane] : 0), S.width, S.epsilon);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (!exists(turn))
        break;
      store(RowsOf<S.sum>::to(pointers.sum, step, row) + columnAt(turn), sums[turn]);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums[turn].at[i] *= factor * gains[turn].at[i];
      store(RowsOf<S.output>::to(pointers.output, step, row) + columnAt(turn), sums[turn]);
    }
  }

private:
  static MLAC_DEVICE Floats<4> sumAt(const PointersOf<S> &pointers, int row, int column) {
    Floats<4> sum = load<4>(RowsOf<S.residual>::from(pointers.residual, row) + column);
#pragma unroll
    for (int part = 0; part < S.parts; ++part) {
      const float weight = S.isWeighted ? pointers.slotWeights[row * S.parts + part] : 1;
      const Floats<4> values = load<4>(RowsOf<S.input>::from(pointers.input, row, part) + column);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sum.at[i] += weight * values.at[i];
    }
    return sum;
  }
};

} // namespace mlac
