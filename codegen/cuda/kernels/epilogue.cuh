// What a linear does with a lane's two neighbouring channels once they are summed.
#pragma once

#include "common.cuh"

namespace mlac {

template <class C> struct Epilogue {
  using Pointers = typename C::Pointers;
  /// The outputs that the two channels make.
  static constexpr int kCount = C::kGated ? 1 : 2;
  using Values = Floats<kCount>;

  /// Apart from `finish`, so that a kernel can hide the load behind its product. `channel` is even and exists.
  static MLAC_DEVICE Values loadResidual(const Pointers &pointers, int row, int channel) {
    Values residual = {};
    if constexpr (C::kHasResidual) {
      const auto *from = C::Residual::from(pointers.residual, row) + columnOf(channel);
      if constexpr (kMovesWhole<typename C::Residual>)
        residual = load<kCount>(from);
      else
        residual = {toFloat(from[0]), hasSecond(channel) ? toFloat(from[1]) : 0};
    }
    return residual;
  }

  static MLAC_DEVICE void finish(const Step &step, const Pointers &pointers, int row, int head, int channel,
                                 Floats<2> sums, Values values) {
    if constexpr (C::kHasBias) {
      const float *bias = static_cast<const float *>(pointers.bias) + channel;
      sums = {sums.at[0] + bias[0], sums.at[1] + (hasSecond(channel) ? bias[1] : 0)};
    }
    if constexpr (C::kGated)
      sums.at[0] = silu(sums.at[0]) * sums.at[1];
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values.at[i] = C::kHasResidual ? values.at[i] + sums.at[i] : sums.at[i];

    auto *to = C::Output::to(pointers.output, step, row, head) + columnOf(channel);
    if constexpr (kMovesWhole<typename C::Output>) {
      store(to, values);
    } else {
      store<1>(to, {values.at[0]});
      if (hasSecond(channel))
        store<1>(to + 1, {values.at[1]});
    }
  }

private:
  template <class R> static constexpr bool kMovesWhole = C::kGated || (R::kAlign % 2 == 0 && C::kChannels % 2 == 0);

  static MLAC_DEVICE int columnOf(int channel) { return C::kGated ? channel / 2 : channel; }
  static MLAC_DEVICE bool hasSecond(int channel) { return channel + 1 < C::kChannels; }
};

} // namespace mlac
