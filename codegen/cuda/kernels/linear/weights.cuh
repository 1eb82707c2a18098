// The packed weights, as a warp reads them. The quantised formats are in quantised.cuh.
//
// Kernels compute Y^T = W X^T: the weights are the tensor cores' A operand, and tokens are the columns. So even one
// token fills all 16 rows. A warp takes a chunk at a time: a strip of 16 channels, 64 deep, in four steps of 16.
// Fragment rows g and g + 8 are the strip's channels 2g and 2g + 1, so a lane's results are neighbours.
// A matrix is padded with zeros to whole bands and chunks, which lie in the order of these numbers:
//
//                 K ->   0      64     128
//                 strip 0 |  0   |  4   |      a chunk: 16 channels by 64,
//       band 0    strip 1 |  1   |  5   |      or four steps of 16 by 16
//                 strip 2 |  2   |  6   |
//                 strip 3 |  3   |  7   |
//       band 1    strip 4 |  8   |  12  |
//
// Each format has:
//
//   Chunks         the image of some chunks in shared memory, and a warp's copy of a strip's chunks into it
//   BandRuns       the image of some bands' runs of chunks, as they lie in the matrix, for bulk copies
//   locate         finds a strip
//   Reader         gives the A fragments of a chunk's steps, in order
//   accumulate     a whole chunk's product with few tokens
//
// The sums of the last two must in the end be multiplied by their `kSumScale`, and where `kHasFactors` by the channels'
// `factorsOf`.
#pragma once

#include "common.cuh"

#include "abi/LinearSpecs.h"

namespace mlac {

constexpr int kChunkSteps = kChunkDepth / 16;
constexpr unsigned kNegativeZeros = 0x80008000U;

using Words = Vector<unsigned, 4>;
/// A chunk's B operands for 8 tokens: two registers for each step.
using OctetOperands = unsigned[2 * kChunkSteps];

template <const auto &S> struct MatrixShape {
  static constexpr int kChunks = S.weights.chunks(), kStrips = S.weights.strips(), kBands = S.weights.bands();
  static constexpr int kFactorGroups = factorBytesOf(S.weights.microscaling);
  static constexpr bool kHasFactors = kFactorGroups > 0;

  /// The number of a strip's first record, where each strip has `count`. Its next is kBandStrips further on.
  static MLAC_DEVICE unsigned firstRecord(unsigned strip, unsigned count) {
    return strip / kBandStrips * (count * kBandStrips) + strip % kBandStrips;
  }
};

/// Fetches `kCount` chunks from `index` on, or as many of them as the matrix has, to the places from `first` on.
/// `index` is a multiple of `kCount`.
template <class Format, int kCount>
MLAC_DEVICE void fetchChunks(auto &to, int first, const typename Format::Source &from, int index, int lane) {
  constexpr int kLast = Format::kChunks % kCount;
  if (kLast == 0 || index + kCount <= Format::kChunks)
    to.template fetch<kCount, kCount>(first, from, index, lane);
  else
    to.template fetch<greater(kLast, 1), kCount>(first, from, index, lane);
}

/// The reader of a format whose steps share no work.
template <class Format> struct StepReader {
  static constexpr float kSumScale = 1;

  MLAC_DEVICE void start(const auto &, int, int, bool = false) {}
  MLAC_DEVICE void operands(unsigned (&a)[4], const auto &chunk, int index, int step, int lane) const {
    Format::operands(a, chunk, index, step, lane);
  }
};

/// Adds a chunk's product, through `Format::operands`.
template <class Format, int kOctets>
MLAC_DEVICE void accumulateOperands(float (&sums)[kOctets][4], const auto &chunk, int index, int lane,
                                    const OctetOperands (&b)[kOctets]) {
  float products[kOctets][4] = {};
#pragma unroll
  for (int step = 0; step < kChunkSteps; ++step) {
    unsigned a[4];
    Format::operands(a, chunk, index, step, lane);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      ptx::mma<typename Format::Operand>(products[octet], a, b[octet][2 * step], b[octet][2 * step + 1]);
  }
#pragma unroll
  for (int i = 0; i < 4 * kOctets; ++i)
    sums[i / 4][i % 4] += products[i / 4][i % 4];
}

/// f16 or bf16, already in fragment order.
template <const auto &S> struct DenseWeights : MatrixShape<S> {
  using Shape = MatrixShape<S>;
  using Operand = TypeOf<S.weights.element>;
  struct Chunk {
    Words fragments[kChunkSteps][kWarpLanes];
  };
  static_assert(sizeof(Chunk) == S.weights.chunkBytes());
  static constexpr Offset kMatrixBytes = Offset{Shape::kBands} * kBandStrips * Shape::kChunks * sizeof(Chunk);

  using Reader = StepReader<DenseWeights>;
  static constexpr float kSumScale = 1;

  /// A strip's first chunk.
  struct Source {
    const Chunk *chunks;

    MLAC_DEVICE Source afterBands(int bands) const { return {chunks + bands * Shape::kChunks * kBandStrips}; }
  };

  static MLAC_DEVICE Source locate(const void *weights, int matrix, int strip) {
    return {reinterpret_cast<const Chunk *>(static_cast<const char *>(weights) + matrix * kMatrixBytes) +
            Shape::firstRecord(strip, Shape::kChunks)};
  }

  template <int kPlaces> struct Chunks {
    Chunk chunks[kPlaces];

    template <int kCount, int> MLAC_DEVICE void fetch(int first, const Source &from, unsigned index, unsigned lane) {
      const Words *words = from.chunks->fragments[0] + (index * kBandStrips * kChunkSteps * kWarpLanes + lane);
      const ptx::NearbyCopies<S.readsOnce> to{&chunks[first].fragments[0][lane]};
#pragma unroll
      for (int i = 0; i < kCount * kChunkSteps; ++i)
        to.copy16(i * sizeof(Words[kWarpLanes]),
                  words + (i / kChunkSteps * kBandStrips * kChunkSteps + i % kChunkSteps) * kWarpLanes);
    }
    MLAC_DEVICE const Chunk &at(int place) const { return chunks[place]; }
  };

  template <int kBandCount, int kCount> struct BandRuns {
    Chunk chunks[kBandCount][kCount][kBandStrips];

    static MLAC_DEVICE unsigned bandBytes(int) { return sizeof chunks[0]; }
    MLAC_DEVICE void fetch(int band, const Source &from, unsigned index, ptx::Barrier &barrier) {
      ptx::copyBulk<S.readsOnce>(chunks[band], from.chunks + index * kBandStrips, sizeof chunks[0], barrier);
    }
    MLAC_DEVICE const Chunk &at(int band, int strip, int, int own) const { return chunks[band][own][strip]; }
  };

  static MLAC_DEVICE void operands(unsigned (&a)[4], const Chunk &chunk, int, int step, int lane) {
    const Words words = chunk.fragments[step][lane];
#pragma unroll
    for (int r = 0; r < 4; ++r)
      a[r] = words.at[r];
  }

  template <int kOctets>
  static MLAC_DEVICE void accumulate(float (&sums)[kOctets][4], const Chunk &chunk, int index, int lane,
                                     const OctetOperands (&b)[kOctets]) {
    accumulateOperands<DenseWeights>(sums, chunk, index, lane, b);
  }
};

} // namespace mlac
