// What a linear does with a lane's two neighbouring channels once they are summed.
#pragma once

#include "common.cuh"

#include "abi/LinearSpecs.h"

namespace mlac {

template <const auto &S> struct Finisher {
  using Pointers = PointersOf<S>;
  static constexpr int kChannels = S.channels();
  /// The outputs that the two channels make.
  static constexpr int kCount = S.epilogue.gated ? 1 : 2;
  using Values = Floats<kCount>;

  /// Apart from `finish`, so that a kernel can hide the load behind its product. `channel` is even and exists.
  static MLAC_DEVICE Values loadResidual(const Pointers &pointers, int row, int channel) {
    Values residual = {};
    if constexpr (S.residual.exists) {
      const auto *from = RowsOf<S.residual>::from(pointers.residual, row) + columnOf(channel);
      if constexpr (kMovesWhole<RowsOf<S.residual>>)
        residual = load<kCount>(from);
      else
        residual = {toFloat(from[0]), hasSecond(channel) ? toFloat(from[1]) : 0};
    }
    return residual;
  }

  static MLAC_DEVICE void finish(const Step &step, const Pointers &pointers, int row, int head, int channel,
                                 Floats<2> sums, Values values) {
    if constexpr (S.epilogue.hasBias) {
      const float *bias = pointers.bias + channel;
      sums = {sums.at[0] + bias[0], sums.at[1] + (hasSecond(channel) ? bias[1] : 0)};
    }
    if constexpr (S.epilogue.gated)
      sums.at[0] = swiglu(sums.at[0], sums.at[1], S.epilogue.limit);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values.at[i] = S.residual.exists ? values.at[i] + sums.at[i] : sums.at[i];

    auto *to = RowsOf<S.output>::to(pointers.output, step, row, head) + columnOf(channel);
    if constexpr (kMovesWhole<RowsOf<S.output>>) {
      store(to, values);
    } else {
      store<1>(to, {values.at[0]});
      if (hasSecond(channel))
        store<1>(to + 1, {values.at[1]});
    }
  }

private:
  template <class R> static constexpr bool kMovesWhole = S.epilogue.gated || (R::kAlign % 2 == 0 && kChannels % 2 == 0);

  static MLAC_DEVICE int columnOf(int channel) { return S.epilogue.gated ? channel / 2 : channel; }
  static MLAC_DEVICE bool hasSecond(int channel) { return channel + 1 < kChannels; }
};

} // namespace mlac
