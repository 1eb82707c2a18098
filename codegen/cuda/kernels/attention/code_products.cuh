// A warp's two products in the portable kernel, where the cache holds 8-bit floats.
//
// A stage holds the bytes as they are cached, and the warp widens them in its registers. Scaling each would cost more
// than the products, so a key's scale goes on its score and a value's on its weight. Only f16 is one instruction away
// from a code, so factors bring the queries and the weights into its range, and come off the f32 sums again.
//
// A key then costs more instructions than its bytes take time, so warps that share their rows do not each repeat the
// softmax. One weighs a run of 16 keys against the run's own top, and the others scale what it hands them.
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

template <const auto &S, int kWarpKeySteps, int kWarpValueSteps> class CodeProducts {
public:
  static constexpr int kRuns = S.tile.keys / 16; ///< of 16 keys
  using Stage = Vector<unsigned, 4>[S.tile.keys][AttentionTile::pitch(S.shape)];
  using Softmax = RunningSoftmax<S, 2 * kWarpValueSteps>;

  /// A lane's part of the softmax of a run. A row's top counts the values' scales in, so the largest of its `weights`,
  /// which have those scales, is 1.
  struct Run {
    Vector<unsigned, 4> weights;
    struct alignas(16) Rows {
      float tops[2], totals[2];
    } rows;
  };
  /// A warp's part of a run's scores, which it replaces if it weighs that run.
  union Exchange {
    Floats<4> scores[2][kWarpLanes];
    struct {
      Vector<unsigned, 4> weights[kWarpLanes];
      typename Run::Rows rows[kWarpLanes];
    } run;
  };

  /// `exchanges` has `kRuns` for each warp that shares the rows.
  MLAC_DEVICE CodeProducts(int columnWarp, int lane, Exchange *exchanges)
      : columnWarp(columnWarp), lane(lane), exchanges(exchanges) {}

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
      float largest = RowCodes::kLeastScale;
#pragma unroll
      for (int i = 0; i < 4 * kWarpKeySteps; ++i)
        largest = ptx::larger(largest, magnitudeOf(toFloat(stored[half][i / 4].at[i % 4])));
      // The power of two that brings the largest between 2^14 and 2^15.
      const unsigned exponent = ptx::bitsOf(largestInQuad(largest)) & 0x7f800000U;
      const float factor = ptx::floatOf((268U << 23) - exponent);
      // For the sign, see RunningSoftmax::kFactor.
      scoreFactors[half] = ptx::floatOf(exponent) * 0x1p-14F * (S.scale < 0 ? -Word::kUnit : Word::kUnit);
#pragma unroll
      for (int i = 0; i < 2 * kWarpKeySteps; ++i) {
        const auto entry = [&](int own) { return toFloat(stored[half][i / 2].at[Word::byteOf(i % 2, own)]) * factor; };
        query[i / 2][i % 2 * 2 + half] = ptx::roundPair<Float16>(entry(0), entry(1));
      }
    }
  }

  /// By the whole block.
  MLAC_DEVICE void attend(Softmax &softmax, const Stage &stage, const QueryTile<S> &tile, int firstKey, int laneRow) {
    float scores[kRuns][8] = {};
    score(scores, stage);
    Run runs[kRuns];
    if constexpr (kWarps == 1) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run)
        runs[run] = weigh(scores[run], stage, run, tile, firstKey, laneRow);
    } else {
      weighTogether(runs, scores, stage, tile, firstKey, laneRow);
    }
    bringToOneTop(softmax, runs);
    addValues(softmax, runs, stage);
  }

  /// After the last keys.
  static MLAC_DEVICE void finish(Softmax &softmax) {
    softmax.rescale({Word::kUnit / kLargestWeight, Word::kUnit / kLargestWeight});
  }

private:
  using Word = CodeWord<S.shape.codes>;
  static constexpr int kWarps = S.tile.columnWarps;
  static constexpr int kKeySteps = ceilDiv(S.shape.keyWidth, 16), kValueSteps = S.shape.valueSteps();
  static constexpr int kScalesPiece = S.shape.codes.scalesAt() / 16;
  static constexpr bool kHasWholeKeys = 16 * kWarpKeySteps * kWarps == S.shape.keyWidth;
  static constexpr float kLargestWeight = 0x1p14F;

  static MLAC_DEVICE float magnitudeOf(float value) { return ptx::larger(value, -value); }

  /// The warp's part of them, without the keys' scales.
  MLAC_DEVICE void score(float (&scores)[kRuns][8], const Stage &stage) const {
    forEachWord<kWarpKeySteps, kKeySteps, /*kTransposed=*/false>(
        stage, 0, [&](int step, int run, unsigned first, unsigned second) {
          const auto [a, b] = Word::widen(first).at;
          const auto [c, d] = Word::widen(second).at;
          ptx::mma<Float16>(fragmentOf(scores[run], 0), query[step], a, b);
          ptx::mma<Float16>(fragmentOf(scores[run], 1), query[step], c, d);
        });
#pragma unroll
    for (int i = 0; i < 8 * kRuns; ++i)
      scores[i / 8][i % 8] *= scoreFactors[i / 2 % 2];
  }

  MLAC_DEVICE Run weigh(float (&scores)[8], const Stage &stage, int run, const QueryTile<S> &tile, int firstKey,
                        int laneRow) const {
    constexpr float kFactor = Softmax::kFactor;
    float scales[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      scores[i] *= scaleOf(stage, 2 * run + i / 4, i % 2, 0);
      scales[i] = scaleOf(stage, 2 * run + i / 4, i % 2, 1);
    }
    Softmax::hideKeys(scores, tile, firstKey + 16 * run, laneRow, lane);
    Run weighed = {};
#pragma unroll
    for (int half = 0; half < Softmax::kHalves; ++half) {
      const int own[] = {2 * half, 2 * half + 1, 2 * half + 4, 2 * half + 5};
      float top = Softmax::kNoTop;
      for (const int i : own)
        top = ptx::larger(top, ptx::fma(ptx::log2(scales[i]), 1 / kFactor, scores[i]));
      weighed.rows.tops[half] = top = largestInQuad(top);
      for (const int i : own) {
        const float weight = ptx::exp2(ptx::fma(scores[i], kFactor, -top * kFactor));
        weighed.rows.totals[half] += weight;
        scores[i] = weight * scales[i];
      }
      weighed.weights.at[half] = ptx::roundPair<Float16>(scores[own[0]], scores[own[1]]);
      weighed.weights.at[half + 2] = ptx::roundPair<Float16>(scores[own[2]], scores[own[3]]);
    }
    return weighed;
  }

  MLAC_DEVICE void weighTogether(Run (&runs)[kRuns], const float (&parts)[kRuns][8], const Stage &stage,
                                 const QueryTile<S> &tile, int firstKey, int laneRow) const {
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      const float *four = parts[i / 2] + i % 2 * 4;
      exchangeOf(columnWarp, i / 2).scores[i % 2][lane] = {four[0], four[1], four[2], four[3]};
    }
    ptx::syncBlock();
#pragma unroll
    for (int first = 0; first < kRuns; first += kWarps)
      if (const int run = first + columnWarp; kRuns % kWarps == 0 || run < kRuns) {
        float scores[8];
#pragma unroll
        for (int i = 0; i < 2 * kWarps; ++i) {
          const Floats<4> part = exchangeOf(i / 2, run).scores[i % 2][lane];
#pragma unroll
          for (int j = 0; j < 4; ++j)
            scores[i % 2 * 4 + j] = i < 2 ? part.at[j] : scores[i % 2 * 4 + j] + part.at[j];
        }
        const Run weighed = weigh(scores, stage, run, tile, firstKey, laneRow);
        exchangeOf(columnWarp, run).run.weights[lane] = weighed.weights;
        exchangeOf(columnWarp, run).run.rows[lane] = weighed.rows;
      }
    ptx::syncBlock();
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const Exchange &owner = exchangeOf(run % kWarps, run);
      runs[run] = {owner.run.weights[lane], owner.run.rows[lane]};
    }
  }

  MLAC_DEVICE Exchange &exchangeOf(int warp, int run) const { return exchanges[warp * kRuns + run]; }

  static MLAC_DEVICE void bringToOneTop(Softmax &softmax, Run (&runs)[kRuns]) {
    Floats<2> kept = {1, 1};
#pragma unroll
    for (int half = 0; half < Softmax::kHalves; ++half) {
      float top = softmax.tops[half];
      for (const Run &run : runs)
        top = ptx::larger(top, run.rows.tops[half]);
      kept.at[half] = softmax.raiseTop(half, top);
      for (Run &run : runs) {
        const float factor = ptx::exp2((run.rows.tops[half] - top) * Softmax::kFactor);
        softmax.totals[half] += factor * run.rows.totals[half];
        const unsigned factors = ptx::roundPair<Float16>(kLargestWeight * factor, kLargestWeight * factor);
        run.weights.at[half] = ptx::multiplyHalves(run.weights.at[half], factors);
        run.weights.at[half + 2] = ptx::multiplyHalves(run.weights.at[half + 2], factors);
      }
    }
    softmax.rescale(kept);
  }

  MLAC_DEVICE void addValues(Softmax &softmax, const Run (&runs)[kRuns], const Stage &stage) const {
    forEachWord<kWarpValueSteps, kValueSteps, /*kTransposed=*/true>(
        stage, S.shape.valueOffset / 16, [&](int step, int run, unsigned first, unsigned second) {
          const auto [firstEven, firstOdd] = Word::widenAlternate(first).at;
          const auto [secondEven, secondOdd] = Word::widenAlternate(second).at;
          ptx::mma<Float16>(fragmentOf(softmax.sums, 2 * step), runs[run].weights.at, firstEven, secondEven);
          ptx::mma<Float16>(fragmentOf(softmax.sums, 2 * step + 1), runs[run].weights.at, firstOdd, secondOdd);
        });
  }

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
      return step < kWarpSteps && (kSteps % kWarps == 0 || columnWarp * kWarpSteps + step < kSteps);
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
  Exchange *exchanges;
  unsigned query[kWarpKeySteps][4] = {};
  float scoreFactors[2] = {};
};

} // namespace mlac
