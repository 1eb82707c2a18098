// Rounds the input of a product on FP8 tensor cores.
//
// A row has one scale. A float's error grows with its size, so a few outliers have most of a row's. The scale makes the
// largest of them exact, as one of the eight codes from 128 to 240: the one that suits the others best. That is judged
// by the largest entry of each piece, and is as accurate as a scale for every 128 entries.
//
// Within each 64 depths the codes lie as a weight's do: byte 16t + 4s + j has depth 16s + 2t + (0, 8, 1, 9)[j].
#pragma once

#include "linear/weights.cuh"

namespace mlac {

template <const auto &S> struct RoundRows {
  static constexpr int kWarps = S.threads() / kWarpLanes, kPiece = RoundRowsSpec::kPiece;
  static constexpr int kStride = S.threads() * kPiece, kTurns = ceilDiv(S.width, kStride);
  static constexpr int kChoices = 8;

  struct Shared {
    unsigned warpTops[kWarps], warpErrors[kWarps][kChoices];
  };

  static MLAC_DEVICE void run(const Step &, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    const auto *input = RowsOf<S.input>::from(pointers.input, place.block / S.heads, place.block % S.heads);
    idle();
    using Eight = Vector<typename RowsOf<S.input>::Element, 8>;
    Eight stored[kTurns][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kTurns; ++i)
      if (const int column = i / 2 * kStride + place.thread * kPiece + i % 2 * 8; column < S.width)
        stored[i / 2][i % 2] = *reinterpret_cast<const Eight *>(input + column);
    unsigned tops[kTurns] = {}; // as integers, among which a NaN is the largest
#pragma unroll
    for (int i = 0; i < kPiece * kTurns; ++i)
      tops[i / 16] = greater(tops[i / 16], ptx::bitsOf(toFloat(stored[i / 16][i / 8 % 2].at[i % 8])) & kMagnitude);

    const float top = largestOf(tops, place, shared);
    const float bounded = ptx::larger(top, kLeastTop);
    const float code = bestCode(tops, 1 / bounded, place, shared);
    if (place.thread == 0)
      pointers.scales[place.block] = poisonedBy(top, bounded / code);
    const float factor = code * (1 / bounded);
    Words *codes = static_cast<Words *>(pointers.codes) + Offset{place.block} * (S.width / kPiece);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const Words piece = transposedInQuad(rounded(stored[turn], factor), place.lane);
      if (const int index = turn * S.threads() + place.thread; index < S.width / kPiece)
        codes[index] = piece;
    }
  }

private:
  static constexpr unsigned kMagnitude = 0x7fffffffU;
  static constexpr float kLeastTop = 0x1p-100F;

  static MLAC_DEVICE constexpr float codeOf(unsigned choice) { return static_cast<float>(128 + 16 * choice); }

  static MLAC_DEVICE float largestOf(const unsigned (&tops)[kTurns], const Place &place, Shared &shared) {
    unsigned top = 0;
    for (const unsigned each : tops)
      top = each > top ? each : top;
    if (top = ptx::warpMax(top); place.lane == 0)
      shared.warpTops[place.warp] = top;
    ptx::syncBlock();
    return ptx::floatOf(ptx::warpMax(place.lane < kWarps ? shared.warpTops[place.lane] : 0));
  }

  /// The squared errors are integers, so that their order does not matter. They count in 1/2,048 of the largest entry.
  static MLAC_DEVICE float bestCode(const unsigned (&tops)[kTurns], float inverse, const Place &place, Shared &shared) {
#pragma unroll
    for (int choice = 0; choice < kChoices; ++choice) {
      const float factor = codeOf(choice) * inverse;
      unsigned squares = 0;
      for (const unsigned top : tops) {
        const float nearest = ptx::floatOf((ptx::bitsOf(ptx::floatOf(top) * factor) + 0x80000U) & 0xfff00000U);
        const float error = ptx::fma(ptx::floatOf(top), factor, -nearest) * (2048 / codeOf(choice));
        squares += static_cast<int>(error * error);
      }
      if (squares = ptx::warpTotal(squares); place.lane == 0)
        shared.warpErrors[place.warp][choice] = squares;
    }
    ptx::syncBlock();
    const unsigned choice = place.lane % kChoices;
    unsigned squares = 0;
    for (const auto &errors : shared.warpErrors)
      squares += errors[choice];
    return codeOf(ptx::warpMin(squares * kChoices + choice) % kChoices);
  }

  /// A step's word for each t.
  static MLAC_DEVICE Words rounded(const auto (&halves)[2], float factor) {
    const auto pairAt = [&](int i) {
      return ptx::roundBytePair(toFloat(halves[0].at[i]) * factor, toFloat(halves[1].at[i]) * factor);
    };
    Words words;
#pragma unroll
    for (int t = 0; t < 4; ++t)
      words.at[t] = pairAt(2 * t) | pairAt(2 * t + 1) << 16;
    return words;
  }

  /// Lane t of four neighbours gets word t of each.
  static MLAC_DEVICE Words transposedInQuad(Words words, int lane) {
#pragma unroll
    for (int mask = 1; mask < 4; mask *= 2)
#pragma unroll
      for (int low = 0; low < 4; ++low)
        if ((low & mask) == 0) {
          const bool isUpper = (lane & mask) != 0;
          const unsigned other = ptx::shuffleXor(isUpper ? words.at[low] : words.at[low + mask], mask);
          words.at[low] = isUpper ? other : words.at[low];
          words.at[low + mask] = isUpper ? words.at[low + mask] : other;
        }
    return words;
  }
};

} // namespace mlac
