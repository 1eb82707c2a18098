// The packed weight formats, as a warp reads them.
//
// Kernels compute Y^T = W X^T: the weights are the tensor cores' A operand, and tokens are the columns. So even one
// token fills all 16 rows. A warp takes a chunk at a time: a strip of 16 channels, 64 deep, in four steps of 16.
// Fragment rows g and g + 8 are the strip's channels 2g and 2g + 1, so a lane's results are neighbours.
// A matrix is [band of 4 strips][chunk][strip], padded with zeros to whole bands and chunks.
//
// Each format has `Chunk`, its image in shared memory; `locate` and `fetch`, which find a strip and start the warp's
// copy of a chunk; `operands`, which gives a step's A fragment; and `accumulate`, a whole chunk's product with few
// tokens, whose sums must in the end be multiplied by `kSumScale`.
#pragma once

#include "common.cuh"

namespace mlac {

constexpr int kStripChannels = 16, kChunkDepth = 64, kChunkSteps = 4, kBandStrips = 4;

using Words = Vector<unsigned, 4>;
/// A chunk's B operands for 8 tokens: two registers for each step.
using OctetOperands = unsigned[2 * kChunkSteps];

template <class C> struct MatrixShape {
  static constexpr int kChunks = ceilDiv(C::kDepth, kChunkDepth), kStrips = ceilDiv(C::kChannels, kStripChannels);
  static constexpr int kBands = ceilDiv(kStrips, kBandStrips);

  /// The number of a strip's first record, where each strip has `count`. Its next is kBandStrips further on.
  static MLAC_DEVICE unsigned firstRecord(unsigned strip, unsigned count) {
    return strip / kBandStrips * (count * kBandStrips) + strip % kBandStrips;
  }
};

/// Fetches `kCount` chunks from `index` on, or as many of them as the matrix has. `index` is a multiple of `kCount`.
template <class Format, int kCount>
MLAC_DEVICE void fetchChunks(typename Format::Chunk *to, const typename Format::Source &from, int index, int lane) {
  constexpr int kLast = Format::kChunks % kCount;
  if (kLast == 0 || index + kCount <= Format::kChunks)
    Format::template fetch<kCount>(to, from, index, lane);
  else
    Format::template fetch<greater(kLast, 1)>(to, from, index, lane);
}

/// Adds `factor` times a chunk's product, through `Format::operands`.
template <class Format, int kOctets>
MLAC_DEVICE void accumulateOperands(float (&sums)[kOctets][4], const typename Format::Chunk &chunk, int index, int lane,
                                    const OctetOperands (&b)[kOctets], float factor) {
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
    sums[i / 4][i % 4] += factor * products[i / 4][i % 4];
}

/// f16 or bf16, already in fragment order.
template <class C> struct DenseWeights : MatrixShape<C> {
  using Shape = MatrixShape<C>;
  using Operand = typename C::Element;
  struct Chunk {
    Words fragments[kChunkSteps][kWarpLanes];
  };
  static constexpr Offset kMatrixBytes = Offset{Shape::kBands} * kBandStrips * Shape::kChunks * sizeof(Chunk);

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

  template <int kCount> static MLAC_DEVICE void fetch(Chunk *to, const Source &from, unsigned index, unsigned lane) {
    const Words *words = from.chunks->fragments[0] + (index * kBandStrips * kChunkSteps * kWarpLanes + lane);
#pragma unroll
    for (int i = 0; i < kCount * kChunkSteps; ++i)
      ptx::copyAsync16(&to[i / kChunkSteps].fragments[i % kChunkSteps][lane],
                       words + (i / kChunkSteps * kBandStrips * kChunkSteps + i % kChunkSteps) * kWarpLanes);
  }

  static MLAC_DEVICE void operands(unsigned (&a)[4], const Chunk &chunk, int, int step, int lane) {
    const Words words = chunk.fragments[step][lane];
#pragma unroll
    for (int r = 0; r < 4; ++r)
      a[r] = words.at[r];
  }

  template <int kOctets>
  static MLAC_DEVICE void accumulate(float (&sums)[kOctets][4], const Chunk &chunk, int index, int lane,
                                     const OctetOperands (&b)[kOctets], float factor) {
    accumulateOperands<DenseWeights>(sums, chunk, index, lane, b, factor);
  }
};

/// 4-bit codes, followed by the scales and zero points as [band][group][strip]. The operands are bf16, because the
/// inputs of a down projection can pass f16's range.
template <class C> struct Int4Weights : MatrixShape<C> {
  using Shape = MatrixShape<C>;
  using Operand = BFloat16;
  using Scale = typename C::Element;
  static constexpr int kGroups = ceilDiv(C::kDepth, C::kGroup);

  /// A word for each step. Nibble r + 4h is half h of A register r, so a mask gives a register.
  using Codes = Words[kWarpLanes];
  struct alignas(8) Group {
    Vector<Scale, 2> scales[8]; ///< by g
    unsigned char zeros[8];     ///< by g; the low nibble is channel 2g's
  };
  struct Chunk {
    Codes codes;
    Group groups[C::kChunkGroups];
  };
  static constexpr Offset kCodeBytes = Offset{Shape::kBands} * kBandStrips * Shape::kChunks * sizeof(Codes);
  static constexpr Offset kMatrixBytes = kCodeBytes + Offset{Shape::kBands} * kBandStrips * kGroups * sizeof(Group);

  /// A strip's first chunk, and its first group.
  struct alignas(16) Source {
    const Codes *codes;
    const Group *groups;

    MLAC_DEVICE Source afterBands(int bands) const {
      return {codes + bands * Shape::kChunks * kBandStrips, groups + bands * kGroups * kBandStrips};
    }
  };

  static MLAC_DEVICE Source locate(const void *weights, int matrix, int strip) {
    const char *start = static_cast<const char *>(weights) + matrix * kMatrixBytes;
    return {reinterpret_cast<const Codes *>(start) + Shape::firstRecord(strip, Shape::kChunks),
            reinterpret_cast<const Group *>(start + kCodeBytes) + Shape::firstRecord(strip, kGroups)};
  }

  template <int kCount> static MLAC_DEVICE void fetch(Chunk *to, Source from, unsigned index, unsigned lane) {
    const Words *codes = from.codes[0] + (index * kBandStrips * kWarpLanes + lane);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      ptx::copyAsync16(&to[i].codes[lane], codes + i * kBandStrips * kWarpLanes);

    // The groups go in pieces of 8 bytes, a lane for each.
    constexpr unsigned kGroupPieces = sizeof(Group) / 8, kChunkPieces = kGroupPieces * C::kChunkGroups;
#pragma unroll
    for (unsigned first = 0; first < kCount * kChunkPieces; first += kWarpLanes) {
      const unsigned chunk = kCount == 1 ? 0 : (first + lane) / kChunkPieces;
      const unsigned piece = first + lane - chunk * kChunkPieces;
      const unsigned local = C::kChunkGroups == 1 ? 0 : piece / kGroupPieces;
      // The padding past K meets zeros in the input, so any finite scale serves for it.
      const unsigned group =
          kPadsGroups ? lesser(firstGroup(index + chunk) + local, kGroups - 1) : firstGroup(index + chunk) + local;
      ptx::copyAsync8If(first + lane < kCount * kChunkPieces, reinterpret_cast<Offset *>(to[chunk].groups) + piece,
                        reinterpret_cast<const Offset *>(from.groups) +
                            ((group * kBandStrips - local) * kGroupPieces + piece));
    }
  }

protected:
  static constexpr bool kPadsGroups = (Shape::kChunks - 1) * kChunkDepth / C::kGroup + C::kChunkGroups > kGroups;

  static MLAC_DEVICE int firstGroup(int index) {
    if constexpr (kChunkDepth % C::kGroup == 0)
      return index * (kChunkDepth / C::kGroup);
    return static_cast<int>(static_cast<unsigned>(index) * kChunkDepth / C::kGroup);
  }

  /// The group of depth `k` of a chunk.
  static MLAC_DEVICE const Group &groupAt(const Chunk &chunk, int index, int k) {
    if constexpr (C::kChunkGroups == 1)
      return chunk.groups[0];
    else if constexpr (kChunkDepth % C::kGroup == 0)
      return chunk.groups[k / C::kGroup];
    else
      return chunk.groups[(index * kChunkDepth + k) / C::kGroup - firstGroup(index)];
  }
};

/// The path for steps that lie within one group: dequantisation in packed bf16 arithmetic.
template <class C> struct WholeStepWeights : Int4Weights<C> {
  using Base = Int4Weights<C>;
  using typename Base::Chunk;
  using typename Base::Group;
  static_assert(C::kGroup % 16 == 0 || Base::kGroups == 1);
  static constexpr bool kChunkIsOneGroup = C::kChunkGroups == 1;
  static constexpr float kSumScale = 128; ///< what `centre` divides by

  /// For many tokens, which make it cheaper to scale the weights than the sums. An f16 scale is the sum of two bf16,
  /// so each weight is rounded once.
  static MLAC_DEVICE void operands(unsigned (&a)[4], const Chunk &chunk, int index, int step, int lane) {
    const Group &group = Base::groupAt(chunk, index, 16 * step);
    const Words codes = chunk.codes[lane];
    const Floats<2> scales = load<2>(group.scales[lane / 4].at);
    centre(a, codes.at[step], group, lane);
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const float scale = scales.at[r % 2] * kSumScale;
      const unsigned high = ptx::roundPair<BFloat16>(scale, scale);
      const float rest = scale - ptx::floatOf(high << 16);
      const unsigned low = kIsSame<typename Base::Scale, BFloat16>
                               ? kNegativeZeros
                               : ptx::fmaPairs(a[r], ptx::roundPair<BFloat16>(rest, rest), kNegativeZeros);
      a[r] = ptx::fmaPairs(a[r], high, low);
    }
  }

  /// For few tokens: the tensor cores sum the small integers code - zero, and each group's sum is scaled in f32.
  template <int kOctets>
  static MLAC_DEVICE void accumulate(float (&sums)[kOctets][4], const Chunk &chunk, int index, int lane,
                                     const OctetOperands (&b)[kOctets], float factor) {
    constexpr int kRunSteps = C::kChunkGroups == 1 ? kChunkSteps : commonDivisor(C::kGroup, kChunkDepth) / 16;
    const Words codes = chunk.codes[lane];
#pragma unroll
    for (int first = 0; first < kChunkSteps; first += kRunSteps) {
      const Group &group = Base::groupAt(chunk, index, 16 * first);
      const Floats<2> scales = load<2>(group.scales[lane / 4].at);
      float products[kOctets][4] = {};
#pragma unroll
      for (int step = first; step < first + kRunSteps; ++step) {
        unsigned a[4];
        centre(a, codes.at[step], group, lane);
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet)
          ptx::mma<BFloat16>(products[octet], a, b[octet][2 * step], b[octet][2 * step + 1]);
      }
#pragma unroll
      for (int i = 0; i < 4 * kOctets; ++i)
        sums[i / 4][i % 4] += factor * scales.at[i % 4 / 2] * products[i / 4][i % 4];
    }
  }

private:
  static constexpr unsigned kNegativeZeros = 0x80008000U;

  /// Read as a bf16, the low byte n of a half is n * 2^-133, through the subnormals and the first binade. So either
  /// of its nibbles needs only a mask, and one exact multiply-add then gives (code - zero) / 128.
  static MLAC_DEVICE void centre(unsigned (&a)[4], unsigned word, const Group &group, int lane) {
    const unsigned zeros = group.zeros[lane / 4] * 0x10001U;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const unsigned mask = r % 2 == 0 ? 0x000f000fU : 0x00f000f0U;
      const unsigned factor = r % 2 == 0 ? 0x7e807e80U : 0x7c807c80U; // 2^126, and 2^122 for the high nibble
      const unsigned negatedZero = ptx::fmaPairs(zeros & mask, factor | kNegativeZeros, kNegativeZeros);
      a[r] = ptx::fmaPairs(word >> 8 * (r / 2) & mask, factor, negatedZero);
    }
  }
};

/// The path for any group size: each weight looks up its own group.
template <class C> struct AnyGroupWeights : Int4Weights<C> {
  using Base = Int4Weights<C>;
  using typename Base::Chunk;
  static constexpr float kSumScale = 1;

  static MLAC_DEVICE void operands(unsigned (&a)[4], const Chunk &chunk, int index, int step, int lane) {
    const unsigned word = chunk.codes[lane].at[step];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      float halves[2];
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const auto &group = Base::groupAt(chunk, index, 16 * step + 8 * (r / 2) + 2 * (lane % 4) + h);
        const int code = static_cast<int>(word >> 4 * (r + 4 * h) & 15);
        const int zero = group.zeros[lane / 4] >> 4 * (r % 2) & 15;
        halves[h] = static_cast<float>(code - zero) * toFloat(group.scales[lane / 4].at[r % 2]);
      }
      a[r] = ptx::roundPair<BFloat16>(halves[0], halves[1]);
    }
  }

  template <int kOctets>
  static MLAC_DEVICE void accumulate(float (&sums)[kOctets][4], const Chunk &chunk, int index, int lane,
                                     const OctetOperands (&b)[kOctets], float factor) {
    accumulateOperands<AnyGroupWeights>(sums, chunk, index, lane, b, factor);
  }
};

/// Whole tiles and whole groups, so the kernels' edge masks fold away.
template <class C> struct MarlinWeights : WholeStepWeights<C> {
  static_assert(C::kChannels % 64 == 0 && C::kDepth % 128 == 0 && C::kDepth % C::kGroup == 0, "the Marlin rule");
};

/// Any K, N and group size. It pays for an edge mask or a lookup only where its shape needs one.
template <class C, bool kWholeSteps = (C::kGroup % 16 == 0 || C::kGroup >= C::kDepth)>
struct FallbackWeights : WholeStepWeights<C> {};
template <class C> struct FallbackWeights<C, false> : AnyGroupWeights<C> {};

} // namespace mlac
