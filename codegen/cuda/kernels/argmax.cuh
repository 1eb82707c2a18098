// The greedy choice. One block takes a row; the first of equal values wins, and a NaN never does.
#pragma once

#include "common.cuh"

namespace mlac {

template <class C> struct Argmax {
  static constexpr int kLanes = commonDivisor(commonDivisor(C::kWidth, C::Input::kAlign), 4);
  static_assert(C::kThreads == kWarpLanes * kWarpLanes, "one warp reduces the warps' results");

  struct Best {
    unsigned key, index;

    MLAC_DEVICE Best acrossWarp() const {
      const unsigned top = ptx::warpMax(key);
      return {top, ptx::warpMin(key == top ? index : ~0U)};
    }
  };
  struct Shared {
    Best warps[kWarpLanes];
  };

  static MLAC_DEVICE void run(const Step &, const Place &place, const typename C::Pointers &pointers, Shared &shared) {
    ptx::releaseNext();
    ptx::awaitPrevious();
    const auto *row = C::Input::from(pointers.input, place.block);
    float top = -ptx::floatOf(0x7f800000U);
    unsigned index = 0;
#pragma unroll 8
    for (int column = place.thread * kLanes; column < C::kWidth; column += C::kThreads * kLanes) {
      const auto values = load<kLanes>(row + column);
#pragma unroll
      for (int i = 0; i < kLanes; ++i)
        if (values.at[i] > top) {
          top = values.at[i];
          index = column + i;
        }
    }
    const Best best = Best{toOrdered(top), index}.acrossWarp();
    if (place.lane == 0)
      shared.warps[place.warp] = best;
    ptx::syncBlock();
    if (place.warp == 0) {
      const Best overall = shared.warps[place.lane].acrossWarp();
      if (place.lane == 0)
        static_cast<int *>(pointers.output)[place.block] = static_cast<int>(overall.index);
    }
  }
};

} // namespace mlac
