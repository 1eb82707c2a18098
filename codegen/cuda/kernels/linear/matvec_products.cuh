// The product of a warp's run of chunks with the tokens of a matvec. The tensor cores take 8 columns whether or not
// they differ, so further tokens cost no instruction there. Each way has:
//
//   load       takes the inputs of the run that starts with the line `first`
//   multiply   gives the lane's part of the sums of channels 2g and 2g + 1, for the chunks from `place` on, which are
//              the matrix's from `index` on. `kSummingLanes` neighbours have such parts, and `kSumScale` is yet to come
//
// A lane has two columns, and so two tokens where there are several. The next `kSummingLanes` have the next two.
#pragma once

#include "linear/tiles.cuh"

namespace mlac {

template <const auto &S> using LaneSums = Vector<Floats<2>, lesser(S.tile.tokens, 2)>;

/// The B operands whose column `lane % 8` has the input of the run's chunk `own`, for that column's token.
template <const auto &S, int kSummingLanes, class Input>
MLAC_DEVICE void loadColumns(OctetOperands &b, const Input &input, int first, int own, unsigned lane) {
  const int token = (lane % 8 / 2 / kSummingLanes * 2 + lane % 2) % S.tile.tokens;
#pragma unroll
  for (int half = 0; half < 2; ++half)
    ptx::loadMatrices(b + 4 * half,
                      &input.lines[token][first + own][lane / 8 % 4 ^ Input::swizzleOf(token, own) ^ 4 * half]);
}

/// The general way: all columns of the B operand have the same chunk.
template <const auto &S> struct ChunkByChunk {
  using Weights = WeightsOf<S>;
  static constexpr int kRunChunks = S.tile.runChunks, kSummingLanes = 1;
  static constexpr Floats<2> kSumScale = {Weights::kSumScale, Weights::kSumScale};

  OctetOperands b[kRunChunks][1];

  MLAC_DEVICE void load(const auto &input, int first, int lane) {
#pragma unroll
    for (int own = 0; own < kRunChunks; ++own)
      loadColumns<S, kSummingLanes>(b[own][0], input, first, own, lane);
  }

  MLAC_DEVICE LaneSums<S> multiply(const auto &chunks, int place, int index, int lane) const {
    float sums[1][4] = {};
#pragma unroll
    for (int own = 0; own < kRunChunks; ++own)
      if (Weights::kChunks % kRunChunks == 0 || index + own < Weights::kChunks)
        Weights::accumulate(sums, chunks.at(place + own), index + own, lane, b[own]);
    LaneSums<S> result;
#pragma unroll
    for (int token = 0; token < lesser(S.tile.tokens, 2); ++token)
      result.at[token] = {sums[0][token], sums[0][2 + token]};
    return result;
  }
};

/// Where a chunk lies in one group, instructions set the pace, and this way takes the fewest.
///
/// - The codes need no arithmetic. Their bits, moved, are tiny bf16 numbers, and the input is scaled up to keep the
///   products normal in f32. That leaves room for inputs up to 2^41.
/// - Zero points come off afterwards: sum((code - zero) * x) = sum(code * x) - zero * sum(x).
/// - Columns 2t and 2t + 1 have the input of the run's chunk t % kRunChunks. So lane 4g + t keeps only that chunk's
///   product, and each lane deals with one group for the whole run.
template <const auto &S> struct ChunksInColumns {
  using Weights = WeightsOf<S>;
  static constexpr int kRunChunks = S.tile.runChunks, kSummingLanes = kRunChunks, kTokens = lesser(S.tile.tokens, 2);
  static constexpr bool kIsInt4 = S.weights.bits == 4;
  static constexpr Floats<2> kSumScale = {kIsInt4 ? 0x1p69F : 0x1p56F, kIsInt4 ? 0x1p65F : 0x1p56F};
  static_assert(4 % kRunChunks == 0);

  OctetOperands b;
  float inputSums[kTokens]; ///< times 2^16, since a zero point's bits read as an f32 are zero * 2^-149

  MLAC_DEVICE void load(const auto &input, int first, int lane) {
    constexpr unsigned kInputScales = 0x5f805f80U, kSumScales = 0x47804780U; // 2^64 and 2^16
    loadColumns<S, kSummingLanes>(b, input, first, lane / 2 % kRunChunks, lane);
    for (unsigned &pair : b)
      pair = ptx::fmaPairs(pair, kInputScales, kNegativeZeros);
    if constexpr (kIsInt4) {
      // As A operands, column g's registers lie in the rows g and g + 8.
      float sums[4] = {};
      ptx::mma<BFloat16>(sums, {b[0], b[1], b[2], b[3]}, kSumScales, kSumScales);
      ptx::mma<BFloat16>(sums, {b[4], b[5], b[6], b[7]}, kSumScales, kSumScales);
#pragma unroll
      for (int token = 0; token < kTokens; ++token)
        inputSums[token] = ptx::shuffle(sums[0] + sums[2], lane % 4 * 8 + 4 * token);
    }
  }

  MLAC_DEVICE LaneSums<S> multiply(const auto &chunks, int place, int index, int lane) const {
    const int kept = lane % kRunChunks;
    const auto &group = chunks.at(place + kept).groups[0];
    const Floats<2> scales = mlac::load<2>(group.scales[lane / 4].at);
    LaneSums<S> sums = {};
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
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        auto &[even, odd] = sums.at[token].at;
        even = own == kept ? products[token] : even;
        odd = own == kept ? products[2 + token] : odd;
      }
    }
    // The places past the matrix's end hold anything.
    const bool exists = Weights::kChunks % kRunChunks == 0 || index + kept < Weights::kChunks;
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      auto &[even, odd] = sums.at[token].at;
      if constexpr (kIsInt4) {
        const unsigned zeros = group.zeros[lane / 4];
        even = ptx::fma(ptx::floatOf(zeros & 0xfU), -inputSums[token], even);
        odd = ptx::fma(ptx::floatOf(zeros), -inputSums[token], odd) - even;
      }
      even = exists ? even * scales.at[0] : 0;
      odd = exists ? odd * scales.at[1] : 0;
    }
    return sums;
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

template <const auto &S> using MatvecProduct = Pick<S.weights.chunkIsOneGroup(), ChunksInColumns<S>, ChunkByChunk<S>>;

} // namespace mlac
