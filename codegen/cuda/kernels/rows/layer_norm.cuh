// Layer norm. A warp takes one head of one row, which is short wherever a model has this.
#pragma once

#include "rows/item.cuh"

namespace mlac {

template <const auto &S> struct LayerNorm {
  using Shared = NoShared;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    const Item<S> item(step, place);
    ptx::releaseNext();
    ptx::awaitPrevious();
    if (!item.exists)
      return;
    const auto *input = RowsOf<S.input>::from(pointers.input, item.row, item.head);
    const auto forColumns = [&](auto visit) {
#pragma unroll 4
      for (int column = place.lane; column < S.grid.width; column += kWarpLanes)
        visit(column, toFloat(input[column]));
    };
    float sum = 0;
    forColumns([&](int, float value) { sum += value; });
    const float mean = warpSum(sum) / S.grid.width;
    float squares = 0;
    forColumns([&](int, float value) { squares += (value - mean) * (value - mean); });
    const float factor = inverseRms(warpSum(squares), S.grid.width, S.epsilon);
    auto *output = RowsOf<S.output>::to(pointers.output, step, item.row, item.head);
    forColumns([&](int column, float value) {
      store<1>(output + column, {(value - mean) * factor * pointers.norm[column] + pointers.bias[column]});
    });
  }
};

} // namespace mlac
