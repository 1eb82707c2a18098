// A warp's two products in the portable kernel, where the cache holds 8-bit floats.
//
// A stage holds the bytes as they are cached, and the warp widens them in its registers. Scaling each would cost more
// than the products, so a key's scale goes on its score and a value's on its weight. Only f16 is one instruction away
// from a code, so powers of two bring the queries and the weights into its range, and come off the f32 sums again.
//
// `loadMatrices` takes two bytes for one entry, so a lane's four entries of a step are neighbours:
//
//     lane % 4              0          1          2          3
//     of bf16            0 1 8 9   2 3 10 11  4 5 12 13  6 7 14 15
//     of codes           0 1 2 3   4 5 6 7    8 9 10 11  12 13 14 15
//
// The query is loaded in that order too, and RunningSoftmax::finish expects it of the sums.
#pragma once

#include "attention/softmax.cuh"

namespace mlac {

/// A power of two that brings the largest of some values between 2^14 and 2^15.
class HalfRange {
public:
  MLAC_DEVICE void include(float value) {
    largest = ptx::larger(largest, ptx::floatOf(ptx::bitsOf(value) & kExponent));
  }
  MLAC_DEVICE void shareInQuad() {
    largest = ptx::larger(largest, ptx::shuffleXor(largest, 1));
    largest = ptx::larger(largest, ptx::shuffleXor(largest, 2));
  }
  MLAC_DEVICE float factor() const { return ptx::floatOf((268U << 23) - ptx::bitsOf(largest)); }
  MLAC_DEVICE float inverse() const { return largest * 0x1p-14F; }

private:
  static constexpr unsigned kExponent = 0x7f800000U;
  float largest = RowCodes::kLeastScale; ///< without its mantissa
};

template <const auto &S, int kWarpKeySteps, int kWarpValueSteps> class CodeProducts {
public:
  static constexpr int kRuns = S.tile.keys / 16; ///< of 16 keys
  using Stage = Vector<unsigned, 4>[S.tile.keys][AttentionTile::pitch(S.shape)];
  using Scores = float[8 * kRuns];
  using Softmax = RunningSoftmax<S, 2 * kWarpValueSteps>;

  MLAC_DEVICE CodeProducts(int columnWarp, int lane) : columnWarp(columnWarp), lane(lane) {}

  MLAC_DEVICE void loadQuery(const PointersOf<S> &pointers, const QueryTile<S> &tile, int laneRow) {
    const int firstColumn = 16 * kWarpKeySteps * columnWarp + lane % 4 * 4;
    Vector<BFloat16, 4> stored[2][kWarpKeySteps];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto *from =
          reinterpret_cast<const Vector<BFloat16, 4> *>(queryAt<S>(pointers, tile, laneRow + 8 * half, firstColumn));
#pragma unroll
      for (int i = 0; i < kWarpKeySteps; ++i)
        stored[half][i] =
            kHasWholeKeys || firstColumn + 16 * i < S.shape.keyWidth ? from[4 * i] : Vector<BFloat16, 4>{};
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      HalfRange range;
#pragma unroll
      for (int i = 0; i < 4 * kWarpKeySteps; ++i)
        range.include(toFloat(stored[half][i / 4].at[i % 4]));
      range.shareInQuad();
      // For the sign, see RunningSoftmax::kFactor.
      scoreFactors[half] = range.inverse() * (S.scale < 0 ? -Word::kUnit : Word::kUnit);
#pragma unroll
      for (int i = 0; i < 2 * kWarpKeySteps; ++i) {
        const auto entry = [&](int own) {
          return toFloat(stored[half][i / 2].at[Word::byteOf(i % 2, own)]) * range.factor();
        };
        query[i / 2][i % 2 * 2 + half] = ptx::roundPair<Float16>(entry(0), entry(1));
      }
    }
  }

  /// The warp's part of them.
  MLAC_DEVICE void score(Scores &scores, const Stage &stage) const {
    forEachWord<kWarpKeySteps, kKeySteps, /*kTransposed=*/false>(
        stage, 0, [&](int step, int run, unsigned first, unsigned second) {
          const auto [a, b] = Word::widen(first).at;
          const auto [c, d] = Word::widen(second).at;
          ptx::mma<Float16>(fragmentOf(scores, 2 * run), query[step], a, b);
          ptx::mma<Float16>(fragmentOf(scores, 2 * run + 1), query[step], c, d);
        });
#pragma unroll
    for (int i = 0; i < 8 * kRuns; ++i)
      scores[i] *= scoreFactors[i / 2 % 2] * scaleOf(stage, i / 4, i % 2, 0);
  }

  /// `weights` and `kept` are what `softmax.exponentiate` has made.
  MLAC_DEVICE void addValues(Softmax &softmax, const Scores &weights, Floats<2> kept, const Stage &stage) {
    float scales[2 * kRuns][2];
    const float before = valueRange.inverse();
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i)
      valueRange.include(scales[i / 2][i % 2] = scaleOf(stage, i / 2, i % 2, 1));
    valueRange.shareInQuad();
    const float factor = valueRange.factor();
    softmax.rescale({kept.at[0] * (before * factor), kept.at[1] * (before * factor)});

    unsigned operands[kRuns][4];
#pragma unroll
    for (int i = 0; i < 8 * kRuns; i += 2)
      operands[i / 8][i / 2 % 4] = ptx::roundPair<Float16>(weights[i] * (scales[i / 4][0] * factor),
                                                           weights[i + 1] * (scales[i / 4][1] * factor));
    forEachWord<kWarpValueSteps, kValueSteps, /*kTransposed=*/true>(
        stage, S.shape.valueOffset / 16, [&](int step, int run, unsigned first, unsigned second) {
          const auto [firstEven, firstOdd] = Word::widenAlternate(first).at;
          const auto [secondEven, secondOdd] = Word::widenAlternate(second).at;
          ptx::mma<Float16>(fragmentOf(softmax.sums, 2 * step), operands[run], firstEven, secondEven);
          ptx::mma<Float16>(fragmentOf(softmax.sums, 2 * step + 1), operands[run], firstOdd, secondOdd);
        });
  }

  /// After the last values.
  MLAC_DEVICE void finish(Softmax &softmax) const {
    softmax.rescale({valueRange.inverse() * Word::kUnit, valueRange.inverse() * Word::kUnit});
  }

private:
  using Word = CodeWord<S.shape.codes>;
  static constexpr int kKeySteps = ceilDiv(S.shape.keyWidth, 16), kValueSteps = S.shape.valueSteps();
  static constexpr int kScalesPiece = S.shape.codes.scalesAt() / 16;
  static constexpr bool kHasWholeKeys = 16 * kWarpKeySteps * S.tile.columnWarps == S.shape.keyWidth;

  /// Of one of the lane's two keys in an octet.
  MLAC_DEVICE float scaleOf(const Stage &stage, int octet, int own, int run) const {
    constexpr bool kHasTwoRuns = S.shape.codes.hasTwoRuns();
    return ptx::floatOf(stage[8 * octet + lane % 4 * 2 + own][kScalesPiece].at[kHasTwoRuns ? run : 0]);
  }

  /// Calls `visit(step, run, first, second)` with the lane's words of a run's two octets of keys, for each of the
  /// warp's steps. A step is one piece, and a load takes two. After the last there are at least the scales.
  template <int kWarpSteps, int kSteps, bool kTransposed, class Visit>
  MLAC_DEVICE void forEachWord(const Stage &stage, int firstPiece, Visit visit) const {
    const auto exists = [&](int step) {
      return step < kWarpSteps && (kSteps % S.tile.columnWarps == 0 || columnWarp * kWarpSteps + step < kSteps);
    };
#pragma unroll
    for (int step = 0; step < kWarpSteps; step += 2) {
      if (!exists(step))
        break;
      unsigned words[kRuns][4];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const void *row = &stage[16 * run + lane % 16][firstPiece + columnWarp * kWarpSteps + step + lane / 16];
        kTransposed ? ptx::loadMatricesTransposed(words[run], row) : ptx::loadMatrices(words[run], row);
      }
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i)
        if (const int own = i / kRuns; exists(step + own))
          visit(step + own, i % kRuns, words[i % kRuns][2 * own], words[i % kRuns][2 * own + 1]);
    }
  }

  const int columnWarp, lane;
  unsigned query[kWarpKeySteps][4] = {};
  float scoreFactors[2] = {};
  HalfRange valueRange; ///< of the scales so far. The sums have its factor
};

} // namespace mlac
