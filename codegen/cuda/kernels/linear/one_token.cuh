// The product of a warp's run of chunks with a single token. Each way has:
//
//   load       takes the run's inputs, from the lines that start with those of its first chunk
//   multiply   gives the lane's part of the sums of channels 2g and 2g + 1, for the chunks from `place` on, which are
//              the matrix's from `index` on. `kSummingLanes` neighbours have such parts, and `kSumScale` is yet to come
#pragma once

#include "linear/tiles.cuh"

namespace mlac {

/// The B operands whose column `lane % 8` has the input of the run's chunk `own`.
MLAC_DEVICE void loadColumns(OctetOperands &b, const InputLine *lines, int own, int lane) {
#pragma unroll
  for (int half = 0; half < 2; ++half)
    ptx::loadMatrices(b + 4 * half, &lines[own][lane / 8 ^ own] + 4 * half);
}

/// The general way: the token stands in all 8 columns of the B operand.
template <const auto &S> struct TokenInAllColumns {
  using Weights = WeightsOf<S>;
  static constexpr int kRunChunks = S.tile.runChunks, kSummingLanes = 1;
  static constexpr Floats<2> kSumScale = {Weights::kSumScale, Weights::kSumScale};

  OctetOperands b[kRunChunks][1];

  MLAC_DEVICE void load(const InputLine *lines, int lane) {
#pragma unroll
    for (int own = 0; own < kRunChunks; ++own)
      loadColumns(b[own][0], lines, own, lane);
  }

  MLAC_DEVICE Floats<2> multiply(const auto &chunks, int place, int index, int lane) const {
    float sums[1][4] = {};
#pragma unroll
    for (int own = 0; own < kRunChunks; ++own)
      if (Weights::kChunks % kRunChunks == 0 || index + own < Weights::kChunks)
        Weights::accumulate(sums, chunks.at(place + own), index + own, lane, b[own]);
    return {sums[0][0], sums[0][2]};
  }
};

/// Where a chunk lies in one group, instructions set the pace, and this way takes the fewest.
///
/// - The codes need no arithmetic. Their bits, moved, are tiny bf16 numbers, and the input is scaled up to keep the
///   products normal in f32. That leaves room for inputs up to 2^41.
/// - Zero points come off afterwards: sum((code - zero) * x) = sum(code * x) - zero * sum(x).
/// - Columns 2t and 2t + 1 have the input of chunk t. So lane 4g + t keeps only that chunk's product, and each lane
///   deals with one group for the whole run.
template <const auto &S> struct ChunksInColumns {
  using Weights = WeightsOf<S>;
  static constexpr int kRunChunks = S.tile.runChunks, kSummingLanes = kRunChunks;
  static constexpr bool kIsInt4 = S.weights.bits == 4;
  static constexpr Floats<2> kSumScale = {kIsInt4 ? 0x1p69F : 0x1p56F, kIsInt4 ? 0x1p65F : 0x1p56F};
  static_assert(4 % kRunChunks == 0);

  OctetOperands b;
  float inputSum; ///< times 2^16, since a zero point's bits read as an f32 are zero * 2^-149

  MLAC_DEVICE void load(const InputLine *lines, int lane) {
    constexpr unsigned kInputScales = 0x5f805f80U, kSumScales = 0x47804780U; // 2^64 and 2^16
    loadColumns(b, lines, lane / 2 % kRunChunks, lane);
    for (unsigned &pair : b)
      pair = ptx::fmaPairs(pair, kInputScales, kNegativeZeros);
    if constexpr (kIsInt4) {
      // As A operands, column g's registers lie in the rows g and g + 8.
      float sums[4] = {};
      ptx::mma<BFloat16>(sums, {b[0], b[1], b[2], b[3]}, kSumScales, kSumScales);
      ptx::mma<BFloat16>(sums, {b[4], b[5], b[6], b[7]}, kSumScales, kSumScales);
      inputSum = ptx::shuffle(sums[0] + sums[2], lane % 4 * 8);
    }
  }

  MLAC_DEVICE Floats<2> multiply(const auto &chunks, int place, int index, int lane) const {
    const int kept = lane % kRunChunks;
    const auto &group = chunks.at(place + kept).groups[0];
    const Floats<2> scales = mlac::load<2>(group.scales[lane / 4].at);
    float even = 0;
    float odd = 0;
    // With more than a KiB of codes in flight, a block would need over half of an SM's registers.
#pragma unroll(kIsInt4 ? 2 : 1)
    for (int own = 0; own < kRunChunks; ++own) {
      typename Weights::Decoder::Codes codes;
      Weights::loadCodes(codes, chunks.at(place + own), lane);
      float products[4] = {};
#pragma unroll
      for (int step = 0; step < kChunkSteps; ++step) {
        unsigned a[4];
        moveCodes(a, codes, step);
        ptx::mma<BFloat16>(products, a, b[2 * step], b[2 * step + 1]);
      }
      even = own == kept ? products[0] : even;
      odd = own == kept ? products[2] : odd;
    }
    if constexpr (kIsInt4) {
      const unsigned zeros = group.zeros[lane / 4];
      even = ptx::fma(ptx::floatOf(zeros & 0xfU), -inputSum, even);
      odd = ptx::fma(ptx::floatOf(zeros), -inputSum, odd) - even;
    }
    // The places past the matrix's end hold anything.
    const bool exists = Weights::kChunks % kRunChunks == 0 || index + kept < Weights::kChunks;
    return {exists ? even * scales.at[0] : 0, exists ? odd * scales.at[1] : 0};
  }

private:
  /// A byte of int4 has both channels of a lane. Its low nibble is the even one's operand, and the whole of it, 16
  /// times the odd code plus the even, is the other's. Either reads as a bf16 of its value times 2^-133.
  static MLAC_DEVICE void moveCodes(unsigned (&a)[4], const auto &codes, int step) {
    if constexpr (kIsInt4) {
      const unsigned word = codes[0].at[step];
      a[3] = ptx::pickBytes(word, 0x4341);
      a[1] = word - a[3] * 256; // a mask would be one more instruction for the busiest unit
      a[0] = word & 0x000f000fU;
      a[2] = a[3] & 0x000f000fU;
    } else {
#pragma unroll
      for (int r = 0; r < 4; ++r)
        a[r] = Weights::Decoder::moved(codes, step, r);
    }
  }
};

template <const auto &S> using OneToken = Pick<S.weights.chunkIsOneGroup(), ChunksInColumns<S>, TokenInAllColumns<S>>;

} // namespace mlac
