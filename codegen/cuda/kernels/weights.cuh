// The packed weight formats, as a warp reads them.
//
// Kernels compute Y^T = W X^T: the weights are the tensor cores' A operand, and tokens are the columns. So even one
// token fills all 16 rows. A warp takes a chunk at a time: a strip of 16 channels, 64 deep, in four steps of 16.
// Fragment rows g and g + 8 are the strip's channels 2g and 2g + 1, so a lane's results are neighbours.
// A matrix is [band of 4 strips][chunk][strip], padded with zeros to whole bands and chunks.
//
// Each format has `Chunk`, its image in shared memory; `locate` and `fetch`, which find a strip and start the warp's
// copy of a chunk; `operands`, which gives a step's A fragment; and `accumulate`, a whole chunk's product with few
// tokens.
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

  /// A lane's part of a strip's first chunk.
  struct Source {
    const Words *values;

    MLAC_DEVICE Source afterBands(int bands) const { return {values + bands * Shape::kChunks * kBandWords}; }
  };
  static constexpr int kBandWords = kBandStrips * kChunkSteps * kWarpLanes;

  static MLAC_DEVICE Source locate(const void *weights, int matrix, int strip, int lane) {
    const auto *chunks = reinterpret_cast<const Chunk *>(static_cast<const char *>(weights) + matrix * kMatrixBytes);
    return {&chunks[Shape::firstRecord(strip, Shape::kChunks)].fragments[0][lane]};
  }

  static MLAC_DEVICE void fetch(Chunk &to, const Source &from, int index, int lane) {
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step)
      ptx::copyAsync16(&to.fragments[step][lane], from.values + index * kBandWords + step * kWarpLanes);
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

  /// A lane's part of a strip's first chunk, and the strip's first group.
  struct Source {
    const Words *codes;
    const Group *groups;

    MLAC_DEVICE Source afterBands(int bands) const {
      return {codes + bands * Shape::kChunks * kBandStrips * kWarpLanes, groups + bands * kGroups * kBandStrips};
    }
  };

  static MLAC_DEVICE Source locate(const void *weights, int matrix, int strip, int lane) {
    const char *start = static_cast<const char *>(weights) + matrix * kMatrixBytes;
    return {&reinterpret_cast<const Codes *>(start)[Shape::firstRecord(strip, Shape::kChunks)][lane],
            reinterpret_cast<const Group *>(start + kCodeBytes) + Shape::firstRecord(strip, kGroups)};
  }

  static MLAC_DEVICE void fetch(Chunk &to, const Source &from, int index, int lane) {
    ptx::copyAsync16(&to.codes[lane], from.codes + index * kBandStrips * kWarpLanes);
    constexpr int kPieces = sizeof(Group) / 8;
#pragma unroll
    for (int first = 0; first < kPieces * C::kChunkGroups; first += kWarpLanes) {
      const int piece = first + lane;
      const int local = C::kChunkGroups == 1 ? 0 : piece / kPieces;
      // The padding past K meets zeros in the input, so any finite scale serves for it.
      const int group = kPadsGroups ? lesser(firstGroup(index) + local, kGroups - 1) : firstGroup(index) + local;
      ptx::copyAsync8If(piece < kPieces * C::kChunkGroups, reinterpret_cast<char *>(to.groups) + 8 * piece,
                        reinterpret_cast<const char *>(from.groups + group * kBandStrips) +
                            8 * (piece - local * kPieces));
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

  /// For many tokens, which make it cheaper to scale the weights than the sums. An f16 scale is the sum of two bf16,
  /// so each weight is rounded once.
  static MLAC_DEVICE void operands(unsigned (&a)[4], const Chunk &chunk, int index, int step, int lane) {
    const Group &group = Base::groupAt(chunk, index, 16 * step);
    const Words codes = chunk.codes[lane];
    const Floats<2> scales = load<2>(group.scales[lane / 4].at);
    centre(a, codes.at[step], group, lane);
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const float scale = scales.at[r % 2] * kCentredScale;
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
        sums[i / 4][i % 4] += factor * kCentredScale * scales.at[i % 4 / 2] * products[i / 4][i % 4];
    }
  }

private:
  static constexpr unsigned kNegativeZeros = 0x80008000U;
  /// What `centre` divides by.
  static constexpr float kCentredScale = 128;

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
