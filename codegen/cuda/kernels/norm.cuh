// RMS norm. A warp or the whole block takes one head of one row.
#pragma once

#include "common.cuh"

namespace mlac {

template <class C> struct Norm {
  static constexpr int kRowWarps = C::kRowThreads / kWarpLanes;
  static constexpr int kStride = C::kRowThreads * C::kLanes;
  static_assert(kRowWarps == 1 || C::kRowThreads == C::kThreads);

  struct Shared {
    float warpSquares[kRowWarps];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers,
                              Shared &shared) {
    const int flat = place.block * (C::kThreads / C::kRowThreads) + place.thread / C::kRowThreads;
    const int row = flat / C::kHeads;
    const int head = flat % C::kHeads;
    const int first = place.thread % C::kRowThreads * C::kLanes;
    const bool exists = row < rowCount<C>(step);
    ptx::releaseNext();
    Values weights[greater(kHeld, 1)] = {};
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn)
      weights[turn] = loadTurn(static_cast<const float *>(pointers.norm), first, turn);
    auto *output = C::Output::to(pointers.output, step, exists ? row : 0, head);
    ptx::awaitPrevious();
    if (!exists)
      return;

    const auto *input = C::Input::from(pointers.input, row, head);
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

    const float factor = inverseRms<C>(squares, C::kWidth);
#pragma unroll(kHeld > 0 ? kTurns : 4)
    for (int turn = 0; turn < kTurns; ++turn) {
      Values values = kHeld > 0 ? inputs[turn] : loadTurn(input, first, turn);
      const Values gains = kHeld > 0 ? weights[turn] : loadTurn(static_cast<const float *>(pointers.norm), first, turn);
#pragma unroll
      for (int i = 0; i < C::kLanes; ++i)
        values.at[i] *= factor * gains.at[i];
      if (hasTurn(first, turn))
        store(output + first + turn * kStride, values);
    }
  }

private:
  using Values = Floats<C::kLanes>;
  /// Where they are few, a thread keeps its weights and inputs in registers, and so waits for memory only once.
  static constexpr int kTurns = ceilDiv(C::kWidth, kStride), kHeld = kTurns <= 4 ? kTurns : 0;

  static MLAC_DEVICE bool hasTurn(int first, int turn) {
    return C::kWidth % kStride == 0 || first + turn * kStride < C::kWidth;
  }
  template <class T> static MLAC_DEVICE Values loadTurn(const T *row, int first, int turn) {
    return hasTurn(first, turn) ? load<C::kLanes>(row + first + turn * kStride) : Values{};
  }
};

} // namespace mlac
