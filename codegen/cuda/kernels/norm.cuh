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
    if (place.block == 0)
      prefetchBytes(pointers.norm, 4 * C::kWidth, place.thread, C::kThreads);
    auto *output = C::Output::to(pointers.output, step, exists ? row : 0, head);
    ptx::awaitPrevious();
    if (!exists)
      return;

    const auto *input = C::Input::from(pointers.input, row, head);
    float squares = 0;
#pragma unroll 4
    for (int column = first; column < C::kWidth; column += kStride)
      for (const float value : load<C::kLanes>(input + column).at)
        squares += value * value;
    squares = warpSum(squares);
    if constexpr (kRowWarps > 1) {
      if (place.lane == 0)
        shared.warpSquares[place.warp] = squares;
      ptx::syncBlock();
      squares = sumOf(shared.warpSquares);
    }

    const float factor = inverseRms<C>(squares, C::kWidth);
#pragma unroll 4
    for (int column = first; column < C::kWidth; column += kStride) {
      auto values = load<C::kLanes>(input + column);
      const auto weights = load<C::kLanes>(static_cast<const float *>(pointers.norm) + column);
#pragma unroll
      for (int i = 0; i < C::kLanes; ++i)
        values.at[i] *= factor * weights.at[i];
      store(output + column, values);
    }
  }
};

} // namespace mlac
