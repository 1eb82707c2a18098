// Into a cache of 8-bit floats, and out of it again.
#pragma once

#include "codes.cuh"
#include "rows/item.cuh"

namespace mlac {

/// A warp takes a head, and a lane a word of four codes in each turn.
template <const auto &S> struct EncodeRows {
  using Shared = NoShared;
  static constexpr int kScalesAt = S.codes.scalesAt(), kTurns = ceilDiv(kScalesAt, 4 * kWarpLanes);
  static constexpr int kRuns = S.codes.hasTwoRuns() ? 2 : 1, kMantissaBits = S.codes.mantissaBits();
  static constexpr float kLargestCode = S.codes.largestCode();
  static_assert(S.codes.width % 4 == 0 && (kRuns == 1 || S.codes.group % 4 == 0) && S.input.align % 4 == 0);

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    const Item<S> item(step, place);
    if (!item.exists || (step.positions[item.row] + 1) % S.tokensPerRow != 0)
      return idle();
    ptx::releaseNext();
    auto *output = reinterpret_cast<unsigned *>(RowsOf<S.output>::to(pointers.output, step, item.row, item.head));
    const auto *input = RowsOf<S.input>::from(pointers.input, item.row, item.head);
    const auto columnOf = [&](int turn) { return 4 * (turn * kWarpLanes + place.lane); };
    const auto isInFirstRun = [&](int turn) { return kRuns == 1 || columnOf(turn) < S.codes.group; };
    ptx::awaitPrevious();

    Floats<4> values[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn)
      values[turn] = columnOf(turn) < S.codes.width ? load<4>(input + columnOf(turn)) : Floats<4>{};
    float scales[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      unsigned top = 0; // as bits, so that a NaN wins
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn)
        for (const float value : values[turn].at)
          top = greater(top, isInFirstRun(turn) == (run == 0) ? ptx::bitsOf(value) & 0x7fffffffU : 0);
      const float largest = ptx::floatOf(ptx::warpMax(top));
      scales[run] = poisonedBy(largest, ptx::larger(largest / kLargestCode, RowCodes::kLeastScale));
    }

#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn)
      if (columnOf(turn) < kScalesAt)
        output[columnOf(turn) / 4] = encode(values[turn], isInFirstRun(turn) ? scales[0] : scales[kRuns - 1]);
    if (place.lane == 0)
      *reinterpret_cast<Floats<4> *>(output + kScalesAt / 4) = {scales[0], scales[kRuns - 1], 0, 0};
  }

private:
  static MLAC_DEVICE unsigned encode(const Floats<4> &values, float scale) {
    const auto [a, b, c, d] = values.at;
    return roundPair(a / scale, b / scale) | roundPair(c / scale, d / scale) << 16;
  }
  static MLAC_DEVICE unsigned roundPair(float low, float high) {
    using Format = Float8<kMantissaBits>;
    return kMantissaBits == 3 ? ptx::roundBytePair(low, high)
                              : Format::nearest(ptx::bitsOf(low)) | Format::nearest(ptx::bitsOf(high)) << 8;
  }
};

template <const auto &S> struct DecodeRows {
  using Shared = NoShared;
  static_assert(S.grid.lanes == 8 && S.output.element == Element::BF16 && S.output.align == 8);

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    const Item<S> item(step, place);
    idle();
    if (!item.exists)
      return;
    const auto *head = RowsOf<S.input>::from(pointers.input, cacheSlot<1>(step, step.pieceStart, item.row), item.head);
    reinterpret_cast<Vector<unsigned, 4> *>(
        RowsOf<S.output>::to(pointers.output, step, item.row, item.head))[item.index] =
        CodedPieces<S.codes, 1>(head, 8 * item.index).decode(0);
  }
};

} // namespace mlac
