// Rotary position embedding. A thread turns one pair.
#pragma once

#include "rows/item.cuh"

namespace mlac {

template <const auto &S> struct Rope {
  using Shared = NoShared;
  static constexpr int kPairs = S.grid.width / 2;

  /// The angle less its whole turns. 2 pi is split in two floats, so that a large multiple of it stays exact.
  static MLAC_DEVICE float reduced(float angle) {
    const float turns = ptx::nearestInteger(angle * 0.159154943F);
    return ptx::fma(turns, 1.74845553e-7F, ptx::fma(turns, -6.28318548F, angle));
  }

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    const Item<S> item(step, place);
    ptx::releaseNext();
    const int row = item.exists ? item.row : 0;
    // The product is rounded to f32, as it was when the model was trained.
    const float frequency = pointers.frequencies[item.index];
    const float angle = reduced(ptx::product(static_cast<float>(step.positions[row]), frequency));
    const float cosine = ptx::cosine(angle) * S.amplitude;
    const float sine = ptx::sine(angle) * S.amplitude;
    auto *output = RowsOf<S.output>::to(pointers.output, step, row, item.head);
    ptx::awaitPrevious();
    if (!item.exists)
      return;

    const int first = S.adjacent ? 2 * item.index : item.index;
    const int second = first + (S.adjacent ? 1 : kPairs);
    const auto *input = RowsOf<S.input>::from(pointers.input, row, item.head);
    const float x = toFloat(input[first]);
    const float y = toFloat(input[second]);
    store<1>(output + first, {x * cosine - y * sine});
    store<1>(output + second, {x * sine + y * cosine});
  }
};

} // namespace mlac
