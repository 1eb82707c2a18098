// Rotary position embedding. A thread turns a few neighbouring pairs, and may take their RMS norm first.
#pragma once

#include "rows/item.cuh"

namespace mlac {

/// A pair's angle less its whole turns. The product is rounded to f32, as it was when the model was trained. 2 pi is
/// split in two floats, so that a large multiple of it stays exact.
MLAC_DEVICE float angleAt(int position, float frequency) {
  const float angle = ptx::product(static_cast<float>(position), frequency);
  const float turns = ptx::nearestInteger(angle * 0.159154943F);
  return ptx::fma(turns, 1.74845553e-7F, ptx::fma(turns, -6.28318548F, angle));
}

template <const auto &S> struct Rope {
  using Shared = NoShared;
  static constexpr int kPairs = S.threadPairs();

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    const Item<S> item(step, place);
    ptx::releaseNext();
    const int row = item.exists ? item.row : 0;
    float cosines[kPairs];
    float sines[kPairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float frequency = pointers.frequencies[item.index * kPairs + i];
      const float angle = angleAt(step.positions[row], frequency);
      cosines[i] = ptx::cosine(angle) * S.amplitude;
      sines[i] = ptx::sine(angle) * S.amplitude;
    }
    auto *output = RowsOf<S.output>::to(pointers.output, step, row, item.head);
    // The pairs lie in two runs: mixed where they are adjacent, and else each run has one entry of each.
    const int first = item.index * kPairs * (S.adjacent ? 2 : 1);
    const int second = first + (S.adjacent ? kPairs : S.grid.width / 2);
    Runs gains = {};
    if constexpr (S.normsFirst) {
      gains[0] = load<kPairs>(pointers.norm + first);
      gains[1] = load<kPairs>(pointers.norm + second);
    }
    ptx::awaitPrevious();

    const auto *input = RowsOf<S.input>::from(pointers.input, row, item.head);
    Runs runs = {};
    if (item.exists) {
      runs[0] = load<kPairs>(input + first);
      runs[1] = load<kPairs>(input + second);
    }
    if constexpr (S.normsFirst)
      normalise(runs, gains);
    if (!item.exists)
      return;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      float &x = S.adjacent ? runs[2 * i / kPairs].at[2 * i % kPairs] : runs[0].at[i];
      float &y = S.adjacent ? runs[(2 * i + 1) / kPairs].at[(2 * i + 1) % kPairs] : runs[1].at[i];
      const float turned = x * cosines[i] - y * sines[i];
      y = x * sines[i] + y * cosines[i];
      x = turned;
    }
    store(output + first, runs[0]);
    store(output + second, runs[1]);
  }

private:
  using Runs = Floats<kPairs>[2];

  /// By whole warps.
  static MLAC_DEVICE void normalise(Runs &runs, const Runs &gains) {
    constexpr int kHeadThreads = S.headThreads();
    static_assert(kWarpLanes % kHeadThreads == 0);
    float squares = 0;
    for (const Floats<kPairs> &run : runs)
      for (const float value : run.at)
        squares += value * value;
#pragma unroll
    for (int mask = kHeadThreads / 2; mask > 0; mask /= 2)
      squares += ptx::shuffleXor(squares, mask);
    const float factor = inverseRms(squares, S.grid.width, S.epsilon);
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i)
      runs[i / kPairs].at[i % kPairs] *= factor * gains[i / kPairs].at[i % kPairs];
  }
};

} // namespace mlac
