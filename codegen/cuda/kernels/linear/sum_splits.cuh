// Ends a linear whose blocks have divided K. A thread adds up four channels of one row, in a fixed order.
#pragma once

#include "linear/epilogue.cuh"

namespace mlac {

template <const auto &S> struct SumSplits {
  using Shared = NoShared;
  static constexpr int kQuads = S.quads();

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    const unsigned flat = place.block * S.threads() + place.thread;
    const int row = flat / kQuads;
    const int channel = flat % kQuads * 4;
    ptx::releaseNext();
    ptx::awaitPrevious();
    if (row >= rowCount<S.space>(step))
      return;
    const typename Finisher<S>::Values residuals[2] = {Finisher<S>::loadResidual(pointers, row, channel),
                                                       Finisher<S>::loadResidual(pointers, row, channel + 2)};
    Floats<4> sums = {};
#pragma unroll
    for (int split = 0; split < S.splits; ++split) {
      const Floats<4> part = load<4>(RowsOf<S.input>::from(pointers.input, row, split) + channel);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums.at[i] += part.at[i];
    }
#pragma unroll
    for (int i = 0; i < 2; ++i)
      Finisher<S>::finish(step, pointers, row, 0, channel + 2 * i, {sums.at[2 * i], sums.at[2 * i + 1]}, residuals[i]);
  }
};

} // namespace mlac
