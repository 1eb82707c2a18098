// The kernels in which each thread makes a few neighbouring values by itself.
#pragma once

#include "common.cuh"

namespace mlac {

/// One of the `kItems` pieces of work that each head of each row has.
template <class C, int kItems> struct Item {
  int row, head, index;
  bool exists;

  MLAC_DEVICE Item(const Step &step, const Place &place) {
    const unsigned flat = place.block * C::kThreads + place.thread;
    index = static_cast<int>(flat % kItems);
    head = static_cast<int>(flat / kItems % C::kHeads);
    row = static_cast<int>(flat / kItems / C::kHeads);
    exists = row < rowCount<C>(step);
  }
};

/// Stores `Compute::at(step, pointers, row, head, column)`, which gives `kLanes` values.
template <class C, class Compute> struct Elementwise {
  using Shared = NoShared;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers, Shared &) {
    const Item<C, C::kWidth / C::kLanes> item(step, place);
    ptx::releaseNext();
    ptx::awaitPrevious();
    const int column = item.index * C::kLanes;
    if (item.exists)
      store(C::Output::to(pointers.output, step, item.row, item.head) + column,
            Compute::at(step, pointers, item.row, item.head, column));
  }
};

/// Converts, gathers rows, and pads with zeros.
template <class C> struct Copy : Elementwise<C, Copy<C>> {
  static MLAC_DEVICE Floats<C::kLanes> at(const Step &step, const typename C::Pointers &pointers, int row, int head,
                                          int column) {
    const int source = C::kByTokenId ? step.tokenIds[row] : C::kByOutputRow ? step.outputRows[row] : row;
    return column < C::kInputWidth ? load<C::kLanes>(C::Input::from(pointers.input, source, head) + column)
                                   : Floats<C::kLanes>{};
  }
};

template <class C> struct Scale : Elementwise<C, Scale<C>> {
  static MLAC_DEVICE Floats<C::kLanes> at(const Step &, const typename C::Pointers &pointers, int row, int head,
                                          int column) {
    auto values = load<C::kLanes>(C::Input::from(pointers.input, row, head) + column);
#pragma unroll
    for (int i = 0; i < C::kLanes; ++i)
      values.at[i] *= C::kFactor;
    return values;
  }
};

template <class C> struct Permute : Elementwise<C, Permute<C>> {
  static MLAC_DEVICE Floats<C::kLanes> at(const Step &, const typename C::Pointers &pointers, int row, int head,
                                          int column) {
    Offset matrix = 0;
    if constexpr (C::kRouted)
      matrix = static_cast<const int *>(pointers.slotExperts)[row * C::kHeads + head];
    const auto order = load<C::kLanes>(static_cast<const float *>(pointers.order) + matrix * C::kWidth + column);
    const auto *input = C::Input::from(pointers.input, row, head);
    Floats<C::kLanes> values;
    // The bounds are for an edited dump, in which any weight may stand as the order.
#pragma unroll
    for (int i = 0; i < C::kLanes; ++i)
      values.at[i] = toFloat(input[lesser(greater(static_cast<int>(order.at[i]), 0), C::kWidth - 1)]);
    return values;
  }
};

template <class C, class Operation> struct Pairwise : Elementwise<C, Pairwise<C, Operation>> {
  static MLAC_DEVICE Floats<C::kLanes> at(const Step &, const typename C::Pointers &pointers, int row, int head,
                                          int column) {
    auto left = load<C::kLanes>(C::Left::from(pointers.left, row, head) + column);
    const auto right = load<C::kLanes>(C::Right::from(pointers.right, row, head) + column);
#pragma unroll
    for (int i = 0; i < C::kLanes; ++i)
      left.at[i] = Operation::apply(left.at[i], right.at[i]);
    return left;
  }
};

template <class C> struct Add : Pairwise<C, Add<C>> {
  static MLAC_DEVICE float apply(float left, float right) { return left + right; }
};

template <class C> struct Swiglu : Pairwise<C, Swiglu<C>> {
  static MLAC_DEVICE float apply(float gate, float up) { return silu(gate) * up; }
};

/// Sums a token's slots in order, so the result does not depend on which expert finished first.
template <class C> struct Combine : Elementwise<C, Combine<C>> {
  static MLAC_DEVICE Floats<C::kLanes> at(const Step &, const typename C::Pointers &pointers, int row, int,
                                          int column) {
    Floats<C::kLanes> sum = {};
    if constexpr (C::kHasResidual)
      sum = load<C::kLanes>(C::Residual::from(pointers.residual, row) + column);
#pragma unroll
    for (int slot = 0; slot < C::kSlots; ++slot) {
      const float weight = static_cast<const float *>(pointers.slotWeights)[row * C::kSlots + slot];
      const auto values = load<C::kLanes>(C::Input::from(pointers.input, row, slot) + column);
#pragma unroll
      for (int i = 0; i < C::kLanes; ++i)
        sum.at[i] += weight * values.at[i];
    }
    return sum;
  }
};

template <class C> struct Rope {
  using Shared = NoShared;
  static constexpr int kPairs = C::kWidth / 2;

  /// The angle less its whole turns. 2 pi is split in two floats, so that a large multiple of it stays exact.
  static MLAC_DEVICE float reduced(float angle) {
    const float turns = ptx::nearestInteger(angle * 0.159154943F);
    return ptx::fma(turns, 1.74845553e-7F, ptx::fma(turns, -6.28318548F, angle));
  }

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers, Shared &) {
    const Item<C, kPairs> item(step, place);
    ptx::releaseNext();
    const int row = item.exists ? item.row : 0;
    // The product is rounded to f32, as it was when the model was trained.
    const float frequency = static_cast<const float *>(pointers.frequencies)[item.index];
    const float angle = reduced(ptx::product(static_cast<float>(step.positions[row]), frequency));
    const float cosine = ptx::cosine(angle) * C::kAmplitude;
    const float sine = ptx::sine(angle) * C::kAmplitude;
    auto *output = C::Output::to(pointers.output, step, row, item.head);
    ptx::awaitPrevious();
    if (!item.exists)
      return;

    const int first = C::kAdjacent ? 2 * item.index : item.index;
    const int second = first + (C::kAdjacent ? 1 : kPairs);
    const auto *input = C::Input::from(pointers.input, row, item.head);
    const float x = toFloat(input[first]);
    const float y = toFloat(input[second]);
    store<1>(output + first, {x * cosine - y * sine});
    store<1>(output + second, {x * sine + y * cosine});
  }
};

} // namespace mlac
