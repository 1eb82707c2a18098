// A chunk's product with a single token.
#pragma once

#include "weights.cuh"

namespace mlac {

/// The general way: as one of 8 tokens.
template <class Weights> struct OneToken {
  /// The input is staged times this, and the sums of a lane's two channels must be multiplied by those.
  static constexpr float kInputScale = 1, kEvenScale = Weights::kSumScale, kOddScale = Weights::kSumScale;

  OctetOperands b[1];

  MLAC_DEVICE void prepare() {}
  MLAC_DEVICE void accumulate(float (&sums)[1][4], const typename Weights::Chunk &chunk, int index, int lane,
                              float factor) const {
    Weights::accumulate(sums, chunk, index, lane, b, factor);
  }
};

/// Where a chunk is one 4-bit group, sum((code - zero) * x) = sum(code * x) - zero * sum(x), and the codes need no
/// arithmetic at all: masked, they are bf16 subnormals, code * 2^-133 for the even channel and 16 times that for the
/// odd. The input is scaled up to keep their products normal in f32, which leaves room for inputs up to 2^41.
template <class Weights>
  requires(Weights::kChunkIsOneInt4Group)
struct OneToken<Weights> {
  static constexpr float kInputScale = 0x1p64F, kEvenScale = 0x1p69F, kOddScale = 0x1p65F;

  OctetOperands b[1];
  float inputSum; ///< times 2^16, since a masked zero point read as an f32 is zero * 2^-149

  MLAC_DEVICE void prepare() {
    constexpr unsigned kFactors = 0x47804780U; // 2^16
    const unsigned a[4] = {kFactors, kFactors, kFactors, kFactors};
    float sums[4] = {};
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step)
      ptx::mma<BFloat16>(sums, a, b[0][2 * step], b[0][2 * step + 1]);
    inputSum = sums[0];
  }

  MLAC_DEVICE void accumulate(float (&sums)[1][4], const typename Weights::Chunk &chunk, int, int lane,
                              float factor) const {
    const Words codes = chunk.codes[0][lane];
    const Floats<2> scales = load<2>(chunk.groups[0].scales[lane / 4].at);
    const unsigned zeros = chunk.groups[0].zeros[lane / 4];
    float products[4] = {};
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      const unsigned word = codes.at[step];
      const unsigned a[4] = {word & 0x000f000fU, word & 0x00f000f0U, word >> 8 & 0x000f000fU, word >> 8 & 0x00f000f0U};
      ptx::mma<BFloat16>(products, a, b[0][2 * step], b[0][2 * step + 1]);
    }
    sums[0][0] += factor * scales.at[0] * ptx::fma(ptx::floatOf(zeros & 0x0fU), -inputSum, products[0]);
    sums[0][2] += factor * scales.at[1] * ptx::fma(ptx::floatOf(zeros & 0xf0U), -inputSum, products[2]);
  }
};

} // namespace mlac
