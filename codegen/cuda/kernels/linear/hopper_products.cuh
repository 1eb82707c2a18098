// The ways in which a consumer of hopper_matmul.cuh multiplies its bands by a tile's tokens.
//
// Arithmetic in bf16 and the tensor cores take each other's time. So the fewer the tokens, the more it pays to leave
// the scales to the f32 sums. Each way has `multiply`, and a `kSumScale` that its sums must still be multiplied by.
#pragma once

#include "linear/tiles.cuh"
#include "pipeline.cuh"

namespace mlac {

/// What a consumer's warp takes. No share is empty, and the loops rely on that: with a path round one, ptxas would wait
/// for each wgmma.
struct WarpShare {
  int firstChunk, endChunk;
  int firstBand, strip, lane;

  /// Chunk `own` of the stage that starts at chunk `index`.
  MLAC_DEVICE decltype(auto) chunkOf(const auto &stage, int band, int index, int own) const {
    return stage.weights.at(firstBand + band, strip, index, own);
  }
};

/// wgmma's view of a band's sums.
template <int kOctets> MLAC_DEVICE auto &flat(float (&sums)[kOctets][4]) {
  return reinterpret_cast<float (&)[4 * kOctets]>(sums);
}

/// After the wait for `products`.
template <int kOctets>
MLAC_DEVICE void addScaled(float (&sums)[kOctets][4], float (&products)[4 * kOctets], const Floats<2> &scales) {
  ptx::pin(products);
#pragma unroll
  for (int i = 0; i < 4 * kOctets; ++i)
    sums[i / 4][i % 4] = ptx::fma(scales.at[i / 2 % 2], products[i], sums[i / 4][i % 4]);
}

/// For many tokens: the operands are the weights themselves.
template <const auto &S> struct ScaledWeights {
  using Weights = WeightsOf<S>;
  static constexpr float kSumScale = Weights::Reader::kSumScale;
  static constexpr int kRows = S.tile.rows(), kStageChunks = S.tile.stageChunks;
  static constexpr bool kStageIsOneGroup = S.weights.groupsIn(kStageChunks) == 1;
  /// The steps that go to the tensor cores together.
  static constexpr int kBatchSteps = 2;

  template <int kBands, int kOctets>
  static MLAC_DEVICE void multiply(float (&sums)[kBands][kOctets][4], const WarpShare &share, auto &cursor) {
    // While the tensor cores read the operands of some steps, those of the next are made.
    unsigned a[kChunkSteps][4];
    // ptxas keeps operands that are in flight across a loop's turns alive throughout the kernel. With those of every
    // width it would run out of registers, and wait for each wgmma, so the narrow ones finish with their stage.
    constexpr bool kOverlapsStages = 8 * kOctets == kRows;
    unsigned lastStage = 0;
    int index = share.firstChunk;
#pragma unroll 1
    do {
      const auto &stage = cursor.awaitFilled();
      const unsigned long long lines = ptx::describeLines(stage.input);
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        typename Weights::Reader reader;
#pragma unroll
        for (int first = 0; first < kStageChunks * kChunkSteps; first += kBatchSteps) {
          const int own = first / kChunkSteps;
          const auto &chunk = share.chunkOf(stage, band, index, own);
          if (first % kChunkSteps == 0)
            reader.start(chunk, index + own, share.lane, own > 0 && kStageIsOneGroup);
          ptx::awaitGroupMma<kChunkSteps / kBatchSteps - 1>();
          if (kOverlapsStages && band == 0 && first + kBatchSteps == kChunkSteps && index > share.firstChunk)
            cursor.finishReading(lastStage);
#pragma unroll
          for (int i = first % kChunkSteps; i < first % kChunkSteps + kBatchSteps; ++i) {
            reader.operands(a[i], chunk, index + own, i, share.lane);
            ptx::pin(a[i]);
          }
          ptx::beginGroupMma();
#pragma unroll
          for (int i = first % kChunkSteps; i < first % kChunkSteps + kBatchSteps; ++i)
            ptx::groupMma<typename Weights::Operand>(flat(sums[band]), a[i],
                                                     lines + (own * kRows * kLineBytes / 16 + 2 * i));
          ptx::commitGroupMma();
        }
      }
      lastStage = cursor.leave();
      if constexpr (!kOverlapsStages) {
        ptx::awaitGroupMma<0>();
        cursor.finishReading(lastStage);
      }
      index += kStageChunks;
    } while (index < share.endChunk);
    ptx::awaitGroupMma<0>();
    for (auto &bandSums : sums)
      ptx::pin(flat(bandSums));
    if constexpr (kOverlapsStages)
      cursor.finishReading(lastStage);
  }
};

/// For some dozens of tokens, where a chunk lies in one group: the operands are the codes, and each run's sums are
/// scaled.
template <const auto &S> struct ScaledSums {
  using Weights = WeightsOf<S>;
  using Decoder = typename Weights::Decoder;
  static constexpr float kSumScale = Weights::kSumScale;
  static constexpr int kStageChunks = S.tile.stageChunks;
  /// Two chunks' operands are in flight at once, for which four consumers have no registers.
  static constexpr int kRunChunks = kStageChunks % 2 == 0 && S.weights.groupsIn(2) == 1 && S.tile.consumers < 4 ? 2 : 1;

  template <int kBands, int kOctets>
  static MLAC_DEVICE void multiply(float (&sums)[kBands][kOctets][4], const WarpShare &share, auto &cursor) {
    float products[4 * kOctets] = {};
    int index = share.firstChunk;
#pragma unroll 1
    do {
      const auto &stage = cursor.awaitFilled();
      const unsigned long long lines = ptx::describeLines(stage.input);
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        typename Decoder::Codes codes[kStageChunks];
#pragma unroll
        for (int own = 0; own < kStageChunks; ++own)
          Weights::loadCodes(codes[own], share.chunkOf(stage, band, index, own), share.lane);
#pragma unroll
        for (int first = 0; first < kStageChunks; first += kRunChunks) {
          const auto &group = share.chunkOf(stage, band, index, first).groups[0];
          const auto zeros = Decoder::zerosOf(group, share.lane);
          const Floats<2> scales = load<2>(group.scales[share.lane / 4].at);
#pragma unroll
          for (int own = first; own < first + kRunChunks; ++own)
            startChunk(products, codes[own], zeros, lines + own * S.tile.rows() * kLineBytes / 16, own > first);
          ptx::awaitGroupMma<0>();
          addScaled(sums[band], products, scales);
        }
      }
      cursor.finishReading();
      index += kStageChunks;
    } while (index < share.endChunk);
  }

private:
  template <int kCount>
  static MLAC_DEVICE void startChunk(float (&products)[kCount], const typename Decoder::Codes &codes, const auto &zeros,
                                     unsigned long long lines, bool adds) {
    unsigned a[kChunkSteps][4];
#pragma unroll
    for (int i = 0; i < kChunkSteps; ++i) {
      Decoder::unpack(a[i], codes, i, zeros);
      ptx::pin(a[i]);
    }
    ptx::pin(products);
    ptx::beginGroupMma();
    if (!adds)
      ptx::groupMma<BFloat16, /*kTransposed=*/false, /*kAdds=*/false>(products, a[0], lines);
#pragma unroll
    for (int i = adds ? 0 : 1; i < kChunkSteps; ++i)
      ptx::groupMma<BFloat16>(products, a[i], lines + 2 * i);
    ptx::commitGroupMma();
  }
};

/// For few tokens: each warp uses mma by itself, and waits for no other.
template <const auto &S> struct WarpProducts {
  using Weights = WeightsOf<S>;
  static constexpr float kSumScale = Weights::kSumScale;

  template <int kBands, int kOctets>
  static MLAC_DEVICE void multiply(float (&sums)[kBands][kOctets][4], const WarpShare &share, auto &cursor) {
#pragma unroll 1
    for (int index = share.firstChunk; index < share.endChunk; index += S.tile.stageChunks) {
      const auto &stage = cursor.template awaitFilled</*kForWgmma=*/false>();
#pragma unroll
      for (int own = 0; own < S.tile.stageChunks; ++own) {
        OctetOperands b[kOctets];
        loadOctets(b, stage.input + own * S.tile.rows(), share.lane);
#pragma unroll
        for (int band = 0; band < kBands; ++band)
          Weights::accumulate(sums[band], share.chunkOf(stage, band, index, own), index + own, share.lane, b);
      }
      cursor.finishReading();
    }
  }
};

/// For an input of e4m3: the tensor cores read both operands from shared memory. They sum coarsely, so each stage's
/// sums are added in f32, where they also get the weights' scales. The rows' scales wait for the end.
template <const auto &S> struct ByteProducts {
  static constexpr float kSumScale = 1;
  static_assert(S.tile.stageChunks == 2 && S.weights.groupsIn(2) == 1 && S.weights.bits == 8);

  template <int kBands, int kOctets>
  static MLAC_DEVICE void multiply(float (&sums)[kBands][kOctets][4], const WarpShare &share, auto &cursor) {
    float products[4 * kOctets] = {};
    int index = share.firstChunk;
#pragma unroll 1
    do {
      const auto &stage = cursor.awaitFilled();
      const unsigned long long b = ptx::describeLines(stage.input);
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const auto &chunks = stage.weights.codes[share.firstBand + band];
        const unsigned long long a = ptx::describeHalfLines(chunks);
        ptx::pin(products);
        ptx::beginGroupMma();
        ptx::groupMmaOfBytes</*kAdds=*/false>(products, a, b);
#pragma unroll
        for (int i = 1; i < 4; ++i)
          ptx::groupMmaOfBytes</*kAdds=*/true>(products, a + (i / 2 * sizeof chunks[0] / 16 + i % 2 * 2), b + 2 * i);
        ptx::commitGroupMma();
        const Floats<2> scales = share.chunkOf(stage, band, index, 0).groups[0].scales[share.lane / 4];
        ptx::awaitGroupMma<0>();
        if (band + 1 == kBands)
          cursor.finishReading();
        addScaled(sums[band], products, scales);
      }
      index += 2;
    } while (index < share.endChunk);
  }
};

template <const auto &S>
using ProductsOf = Pick<S.takesBytes, ByteProducts<S>,
                        Pick<S.tile.rows() <= HopperTile::kFewTokens, WarpProducts<S>,
                             Pick<S.tile.scalesSums(S.weights), ScaledSums<S>, ScaledWeights<S>>>>;

} // namespace mlac
