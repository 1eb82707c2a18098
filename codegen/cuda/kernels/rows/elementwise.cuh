// The kernels in which each thread makes a few neighbouring values by itself.
#pragma once

#include "rows/item.cuh"

namespace mlac {

/// Stores `Compute::at(step, pointers, row, head, column)`, which gives a value for each lane.
template <const auto &S, class Compute> struct Elementwise {
  using Shared = NoShared;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    const Item<S> item(step, place);
    ptx::releaseNext();
    ptx::awaitPrevious();
    const int column = item.index * S.grid.lanes;
    if (item.exists)
      store(RowsOf<S.output>::to(pointers.output, step, item.row, item.head) + column,
            Compute::at(step, pointers, item.row, item.head, column));
  }
};

template <const auto &S> struct Copy : Elementwise<S, Copy<S>> {
  static MLAC_DEVICE Floats<S.grid.lanes> at(const Step &step, const PointersOf<S> &pointers, int row, int head,
                                             int column) {
    const int source = S.gather == Gather::ByTokenId     ? step.tokenIds[row]
                       : S.gather == Gather::ByOutputRow ? step.outputRows[row]
                                                         : row;
    return column < S.inputWidth ? load<S.grid.lanes>(RowsOf<S.input>::from(pointers.input, source, head) + column)
                                 : Floats<S.grid.lanes>{};
  }
};

template <const auto &S> struct Scale : Elementwise<S, Scale<S>> {
  static MLAC_DEVICE Floats<S.grid.lanes> at(const Step &, const PointersOf<S> &pointers, int row, int head,
                                             int column) {
    auto values = load<S.grid.lanes>(RowsOf<S.input>::from(pointers.input, row, head) + column);
#pragma unroll
    for (int i = 0; i < S.grid.lanes; ++i)
      values.at[i] *= S.factor;
    return values;
  }
};

template <const auto &S> struct Permute : Elementwise<S, Permute<S>> {
  static MLAC_DEVICE Floats<S.grid.lanes> at(const Step &, const PointersOf<S> &pointers, int row, int head,
                                             int column) {
    Offset matrix = 0;
    if constexpr (S.routed)
      matrix = pointers.slotExperts[row * S.grid.heads + head];
    const auto order = load<S.grid.lanes>(pointers.order + matrix * S.grid.width + column);
    const auto *input = RowsOf<S.input>::from(pointers.input, row, head);
    Floats<S.grid.lanes> values;
    // The bounds are for an edited dump, in which any weight may stand as the order.
#pragma unroll
    for (int i = 0; i < S.grid.lanes; ++i)
      values.at[i] = toFloat(input[lesser(greater(static_cast<int>(order.at[i]), 0), S.grid.width - 1)]);
    return values;
  }
};

template <const auto &S> struct Pairwise : Elementwise<S, Pairwise<S>> {
  static MLAC_DEVICE Floats<S.grid.lanes> at(const Step &, const PointersOf<S> &pointers, int row, int head,
                                             int column) {
    auto left = load<S.grid.lanes>(RowsOf<S.left>::from(pointers.left, row, head) + column);
    const auto right = load<S.grid.lanes>(RowsOf<S.right>::from(pointers.right, row, head) + column);
#pragma unroll
    for (int i = 0; i < S.grid.lanes; ++i)
      left.at[i] =
          S.operation == PairOperation::Add ? left.at[i] + right.at[i] : swiglu(left.at[i], right.at[i], S.limit);
    return left;
  }
};

template <const auto &S> struct Combine : Elementwise<S, Combine<S>> {
  static MLAC_DEVICE Floats<S.grid.lanes> at(const Step &, const PointersOf<S> &pointers, int row, int, int column) {
    Floats<S.grid.lanes> sum = {};
    if constexpr (S.residual.exists)
      sum = load<S.grid.lanes>(RowsOf<S.residual>::from(pointers.residual, row) + column);
#pragma unroll
    for (int slot = 0; slot < S.slots; ++slot) {
      const float weight = pointers.slotWeights[row * S.slots + slot];
      const auto values = load<S.grid.lanes>(RowsOf<S.input>::from(pointers.input, row, slot) + column);
#pragma unroll
      for (int i = 0; i < S.grid.lanes; ++i)
        sum.at[i] += weight * values.at[i];
    }
    return sum;
  }
};

} // namespace mlac
