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
  static MLAC_DEVICE Values loadResidual(const Pointers &pointers, int row, int channel, int rowsOn = 0) {
    Values residual = {};
    if constexpr (S.residual.exists) {
      using Residual = RowsOf<S.residual>;
      const auto *from = Residual::from(pointers.residual, row) + columnOf(channel) + Residual::offset(rowsOn, 0);
      if constexpr (kMovesWhole<Residual>)
        residual = load<kCount>(from);
      else
        residual = {toFloat(from[0]), hasSecond(channel) ? toFloat(from[1]) : 0};
    }
    return residual;
  }

  static MLAC_DEVICE void finish(const Step &step, const Pointers &pointers, int row, int head, int channel,
                                 Floats<2> sums, Values residual) {
    putIf(true, RowsOf<S.output>::to(pointers.output, step, row, head) + columnOf(channel), channel,
          apply(sums, loadBias(pointers, channel), residual));
  }

  // The parts of `finish`, for a kernel with many rows.

  static MLAC_DEVICE Floats<2> loadBias(const Pointers &pointers, int channel) {
    if constexpr (S.epilogue.hasBias)
      return {pointers.bias[channel], hasSecond(channel) ? pointers.bias[channel + 1] : 0};
    return {};
  }

  static MLAC_DEVICE Values apply(Floats<2> sums, const Floats<2> &bias, Values values) {
    if constexpr (S.epilogue.hasBias)
      sums = {sums.at[0] + bias.at[0], sums.at[1] + bias.at[1]};
    if constexpr (S.epilogue.gated)
      sums.at[0] = swiglu(sums.at[0], sums.at[1], S.epilogue.limit);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values.at[i] = S.residual.exists ? values.at[i] + sums.at[i] : sums.at[i];
    return values;
  }

  static MLAC_DEVICE constexpr int columnOf(unsigned channel) { return S.epilogue.gated ? channel / 2 : channel; }

  /// `to` is the channel's column.
  static MLAC_DEVICE void putIf(bool wanted, auto *to, int channel, const Values &values) {
    if constexpr (kMovesWhole<RowsOf<S.output>>) {
      storeIf(wanted, to, values);
    } else {
      storeIf<1>(wanted, to, {values.at[0]});
      storeIf<1>(wanted && hasSecond(channel), to + 1, {values.at[1]});
    }
  }

private:
  template <class R> static constexpr bool kMovesWhole = S.epilogue.gated || (R::kAlign % 2 == 0 && kChannels % 2 == 0);

  template <int kValues, class T> static MLAC_DEVICE void storeIf(bool wanted, T *to, const Floats<kValues> &values) {
    if constexpr (kIsSame<T, float> && kValues == 2)
      ptx::storeIf(wanted, to, values);
    else if constexpr (kIsSame<T, float>)
      ptx::storeIf(wanted, to, ptx::bitsOf(values.at[0]));
    else if constexpr (kValues == 2)
      ptx::storeIf(wanted, to, ptx::roundPair<T>(values.at[0], values.at[1]));
    else
      ptx::storeIf(wanted, to, static_cast<unsigned short>(ptx::roundPair<T>(values.at[0], 0)));
  }

  static MLAC_DEVICE bool hasSecond(int channel) { return channel + 1 < kChannels; }
};

} // namespace mlac
