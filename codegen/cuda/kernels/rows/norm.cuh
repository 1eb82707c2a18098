// RMS norm. A warp or the whole block takes one head of one row.
#pragma once

#include "common.cuh"

#include "abi/RowSpecs.h"

namespace mlac {

template <const auto &S> struct Norm {
  static constexpr int kRowThreads = S.headThreads(), kRowWarps = kRowThreads / kWarpLanes;
  static constexpr int kStride = kRowThreads * S.grid.lanes;

  struct Shared {
    float warpSquares[kRowWarps];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    const int flat = place.block * (S.grid.threads / kRowThreads) + place.thread / kRowThreads;
    const int row = flat / S.grid.heads;
    const int head = flat % S.grid.heads;
    const int first = place.thread % kRowThreads * S.grid.lanes;
    const bool exists = row < rowCount<S.grid.space>(step);
    ptx::releaseNext();
    Values weights[greater(kHeld, 1)] = {};
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn)
      weights[turn] = loadTurn(pointers.norm, first, turn);
    auto *output = RowsOf<S.output>::to(pointers.output, step, exists ? row : 0, head);
    ptx::awaitPrevious();
    if (!exists)
      return;

    const auto *input = RowsOf<S.input>::from(pointers.input, row, head);
    Values inputs[greater(kHeld, 1)] = {};
    float squares = 0;
#pragma unroll(kHeld > 0 ? kTurns : 4)
    for (int turn = 0; turn < kTurns; ++turn) {
      inputs[kHeld > 0 ? turn : 0] = loadTurn(input, first, turn);
      for (const float value : inputs[kHeld > 0 ? turn : 0].at)
        squares += value * value;
    }
    squares = warpSum(squares);
    if constexpr (kRowWarps > 1) {
      if (place.lane == 0)
        shared.warpSquares[place.warp] = squares;
      ptx::syncBlock();
      squares = sumOf(shared.warpSquares);
    }

    const float factor = inverseRms(squares, S.grid.width, S.epsilon);
#pragma unroll(kHeld > 0 ? kTurns : 4)
    for (int turn = 0; turn < kTurns; ++turn) {
      Values values = kHeld > 0 ? inputs[turn] : loadTurn(input, first, turn);
      const Values gains = kHeld > 0 ? weights[turn] : loadTurn(pointers.norm, first, turn);
#pragma unroll
      for (int i = 0; i < S.grid.lanes; ++i)
        values.at[i] *= factor * gains.at[i];
      if (hasTurn(first, turn))
        store(output + first + turn * kStride, values);
    }
  }

private:
  using Values = Floats<S.grid.lanes>;
  /// Where they are few, a thread keeps its weights and inputs in registers, and so waits for memory only once.
  static constexpr int kTurns = ceilDiv(S.grid.width, kStride), kHeld = kTurns <= 8 ? kTurns : 0;

  static MLAC_DEVICE bool hasTurn(int first, int turn) {
    return S.grid.width % kStride == 0 || first + turn * kStride < S.grid.width;
  }
  template <class T> static MLAC_DEVICE Values loadTurn(const T *row, int first, int turn) {
    return hasTurn(first, turn) ? load<S.grid.lanes>(row + first + turn * kStride) : Values{};
  }
};

} // namespace mlac
