// The product of a warp's run of chunks with a single token.
#pragma once

#include "linear/quantised.cuh"

namespace mlac {

/// The general way: the token stands in all 8 columns of the B operand.
template <class Weights, int kRunChunks> struct OneToken {
  /// The input is staged times this, and the sums of a lane's two channels must be multiplied by those.
  static constexpr float kInputScale = 1, kEvenScale = Weights::kSumScale, kOddScale = Weights::kSumScale;
  /// The turns that one `load` serves. Lane 4g + t sums those that are t past a multiple of this.
  static constexpr int kTurnsHeld = 1;

  OctetOperands b[kRunChunks][1];

  /// `read(operands, turns ahead, chunk of the run)` gives the lane's part of an input.
  template <class Read> MLAC_DEVICE void load(int, Read read) {
#pragma unroll
    for (int i = 0; i < kRunChunks; ++i)
      read(b[i][0], 0, i);
  }

  /// `chunk` is the run's `own`-th, and the matrix's `index`-th.
  MLAC_DEVICE void accumulate(float (&sums)[1][4], const typename Weights::Chunk &chunk, int own, int index, int lane,
                              float factor, bool) const {
    Weights::accumulate(sums, chunk, index, lane, b[own], factor);
  }
};

/// Where a chunk is one 4-bit group, sum((code - zero) * x) = sum(code * x) - zero * sum(x), and the codes need no
/// arithmetic at all: masked, they are bf16 subnormals, code * 2^-133 for the even channel and 16 times that for the
/// odd. The input is scaled up to keep their products normal in f32, which leaves room for inputs up to 2^41.
///
/// Column 2t + i of the B operand has the input of chunk i, t turns ahead. So one load and one sum of the inputs serve
/// four turns, and in each turn the lanes that hold its two columns keep their results.
template <class Weights, int kRunChunks>
  requires(Weights::kChunkIsOneInt4Group)
struct OneToken<Weights, kRunChunks> {
  static constexpr float kInputScale = 0x1p64F, kEvenScale = 0x1p69F, kOddScale = 0x1p65F;
  static constexpr int kTurnsHeld = 4;
  static_assert(kRunChunks <= 2);

  OctetOperands b;
  float inputSums[4]; ///< times 2^16, since a masked zero point read as an f32 is zero * 2^-149

  template <class Read> MLAC_DEVICE void load(int lane, Read read) {
    read(b, lane / 8, lane / 4 % kRunChunks);
    constexpr unsigned kFactors = 0x47804780U; // 2^16
    const unsigned a[4] = {kFactors, kFactors, kFactors, kFactors};
    for (float &sum : inputSums)
      sum = 0;
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step)
      ptx::mma<BFloat16>(inputSums, a, b[2 * step], b[2 * step + 1]);
  }

  MLAC_DEVICE void accumulate(float (&sums)[1][4], const typename Weights::Chunk &chunk, int own, int, int lane,
                              float factor, bool keeps) const {
    const Words codes = chunk.codes[0][lane];
    const Floats<2> scales = mlac::load<2>(chunk.groups[0].scales[lane / 4].at);
    const unsigned zeros = chunk.groups[0].zeros[lane / 4];
    float products[4] = {};
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      const unsigned word = codes.at[step];
      const unsigned a[4] = {word & 0x000f000fU, word & 0x00f000f0U, word >> 8 & 0x000f000fU, word >> 8 & 0x00f000f0U};
      ptx::mma<BFloat16>(products, a, b[2 * step], b[2 * step + 1]);
    }
    const float even = ptx::fma(ptx::floatOf(zeros & 0x0fU), -inputSums[own], products[own]);
    const float odd = ptx::fma(ptx::floatOf(zeros & 0xf0U), -inputSums[own], products[2 + own]);
    sums[0][0] = keeps ? ptx::fma(factor * scales.at[0], even, sums[0][0]) : sums[0][0];
    sums[0][2] = keeps ? ptx::fma(factor * scales.at[1], odd, sums[0][2]) : sums[0][2];
  }
};

} // namespace mlac
