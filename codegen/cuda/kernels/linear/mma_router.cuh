// The router for many tokens, on tensor cores and yet in f32. Each operand is cut into bf16 terms that add up to it,
// and every product of two terms that reaches f32's last bit is taken.
//
// A warp takes 16 tokens, and a lane loads 8 neighbours along K. They stand in another order than mma's, but in the
// same for both operands.
#pragma once

#include "common.cuh"

#include "abi/LinearSpecs.h"

namespace mlac {

template <const auto &S> struct MmaRouter {
  using Weight = TypeOf<S.element>;
  static constexpr int kWarps = MmaRouterSpec::kWarps, kOctets = S.octets;
  static constexpr int kInputTerms = 3, kWeightTerms = S.element == Element::BF16  ? 1
                                                       : S.element == Element::F16 ? 2
                                                                                   : 3;
  static constexpr int kTurnDepth = MmaRouterSpec::kTurnDepth, kColumns = 8 * kOctets;
  static constexpr int kStride = S.depthWarps * kTurnDepth;

  struct Shared {
    float sums[kWarps][16][kColumns + 1]; ///< each token's products, and then the sum of its squares
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    const int firstToken = place.block / S.channelTiles() * S.blockTokens();
    const int firstChannel = place.block % S.channelTiles() * kColumns;
    ptx::releaseNext();
    if (firstToken == 0)
      prefetchBytes(static_cast<const Weight *>(pointers.weights) + Offset{firstChannel} * S.depth,
                    lesser(kColumns, S.channels - firstChannel) * S.depth * sizeof(Weight), place.thread, S.threads());
    ptx::awaitPrevious();
    const int tokens = rowCount<S.space>(step);
    multiply(shared.sums[place.warp], place, pointers, firstToken + place.warp / S.depthWarps * 16, tokens,
             firstChannel);
    ptx::syncBlock();

    for (int i = place.thread; i < S.blockTokens() * kColumns; i += S.threads()) {
      const int token = i / kColumns;
      if (firstToken + token >= tokens || firstChannel + i % kColumns >= S.channels)
        continue;
      float logit = 0;
      float squares = 0;
#pragma unroll
      for (int part = 0; part < S.depthWarps; ++part) {
        const float *sums = shared.sums[token / 16 * S.depthWarps + part][token % 16];
        logit += sums[i % kColumns];
        squares += sums[kColumns];
      }
      if constexpr (S.norm.exists)
        logit *= inverseRms(squares, S.depth, S.norm.epsilon);
      store<1>(RowsOf<S.output>::to(pointers.output, step, firstToken + token) + firstChannel + i % kColumns, {logit});
    }
  }

private:
  /// Four pairs of bf16 for each term, the largest first.
  template <int kTerms> struct Terms {
    unsigned pairs[kTerms][4];

    MLAC_DEVICE explicit Terms(Floats<8> rest) {
#pragma unroll
      for (int i = 0; i < 4 * kTerms; ++i) {
        float *two = rest.at + i % 4 * 2;
        const unsigned pair = pairs[i / 4][i % 4] = ptx::roundPair<BFloat16>(two[0], two[1]);
        two[0] -= ptx::floatOf(pair << 16);
        two[1] -= ptx::floatOf(pair & 0xffff0000U);
      }
    }
  };

  /// Channels and tokens past the end repeat the last, and are dropped later.
  static MLAC_DEVICE void multiply(float (&results)[16][kColumns + 1], const Place &place,
                                   const PointersOf<S> &pointers, int firstToken, int tokens, int firstChannel) {
    const int g = place.lane / 4;
    float sums[kOctets][4] = {};
    float squares[2] = {};
#pragma unroll(kOctets <= 2 ? 4 : 1)
    for (int first = 0; first < S.depth; first += kStride) {
      const int k = first + place.warp % S.depthWarps * kTurnDepth + place.lane % 4 * 8;
      if (S.depth % kStride != 0 && k >= S.depth)
        break;
      const auto inputOf = [&](int half) {
        Floats<8> values =
            load<8>(RowsOf<S.input>::from(pointers.input, lesser(firstToken + g + 8 * half, tokens - 1)) + k);
        if constexpr (S.norm.exists) {
          const Floats<8> gains = load<8>(pointers.norm + k);
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            squares[half] += values.at[i] * values.at[i];
            values.at[i] *= gains.at[i];
          }
        }
        return Terms<kInputTerms>(values);
      };
      const Terms<kInputTerms> inputs[2] = {inputOf(0), inputOf(1)};
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const Offset channel = lesser(firstChannel + 8 * octet + g, S.channels - 1);
        addProducts(
            sums[octet], inputs,
            Terms<kWeightTerms>(load<8>(static_cast<const Weight *>(pointers.weights) + channel * S.depth + k)));
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kOctets; ++i)
      results[g + i / 2 % 2 * 8][i / 4 * 8 + place.lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float two = squares[half] + ptx::shuffleXor(squares[half], 1);
      if (const float four = two + ptx::shuffleXor(two, 2); place.lane % 4 == 0)
        results[g + 8 * half][kColumns] = four;
    }
  }

  /// The tensor cores truncate their sums, so those stay short and start with the smallest products.
  static MLAC_DEVICE void addProducts(float (&sums)[4], const Terms<kInputTerms> (&inputs)[2],
                                      const Terms<kWeightTerms> &weights) {
    float products[4] = {};
#pragma unroll
    for (int order = kInputTerms - 1; order >= 0; --order)
#pragma unroll
      for (int term = 0; term <= lesser(order, kWeightTerms - 1); ++term)
#pragma unroll
        for (int pair = 0; pair < 4; pair += 2) {
          const unsigned *upper = inputs[0].pairs[order - term] + pair;
          const unsigned *lower = inputs[1].pairs[order - term] + pair;
          ptx::mma<BFloat16>(products, {upper[0], lower[0], upper[1], lower[1]}, weights.pairs[term][pair],
                             weights.pairs[term][pair + 1]);
        }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums[i] += products[i];
  }
};

} // namespace mlac
