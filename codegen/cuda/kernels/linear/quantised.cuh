// The int4, FP4 and FP8 formats of weights.cuh. Their operands are bf16, because the inputs of a down projection can
// pass f16's range.
#pragma once

#include "linear/fp4.cuh"

namespace mlac {

MLAC_DEVICE unsigned twice(float value) { return ptx::roundPair<BFloat16>(value, value); }

/// A codec has a strip's `Group`, a lane's `Codes` for a chunk and `Zeros` for a group, and `unpack`, which gives a
/// step's A fragment before the group's scale, and divided by `kSumScale`. Its `Scaler` gives the fragment with the
/// scale, and divided by a `kSumScale` of its own. That takes two multiply-adds, and rounds each weight once.
template <int kBits, class Scale> struct Codec;

template <class Scale> struct Codec<4, Scale> {
  /// A word for each step. Nibble r + 4h is half h of A register r, so a mask gives a register.
  using Codes = Words[1];
  struct alignas(8) Group {
    Vector<Scale, 2> scales[8]; ///< by g
    unsigned char zeros[8];     ///< by g; the low nibble is channel 2g's
  };
  static constexpr float kSumScale = 128;

  /// Read as a bf16, the low byte n of a half is n * 2^-133, through the subnormals and the first binade. So either
  /// of its nibbles needs only a mask, and one exact multiply-add then gives (code - zero) / 128. The factors are
  /// 2^126, and 2^122 for the high nibble.
  static MLAC_DEVICE constexpr unsigned maskOf(int r) { return r % 2 == 0 ? 0x000f000fU : 0x00f000f0U; }
  static MLAC_DEVICE constexpr unsigned factorOf(int r) { return r % 2 == 0 ? 0x7e807e80U : 0x7c807c80U; }

  struct Zeros {
    unsigned negated[2];
  };
  static MLAC_DEVICE Zeros zerosOf(const Group &group, int lane) {
    const unsigned zeros = group.zeros[lane / 4] * 0x10001U;
    return {{ptx::fmaPairs(zeros & maskOf(0), factorOf(0) | kNegativeZeros, kNegativeZeros),
             ptx::fmaPairs(zeros & maskOf(1), factorOf(1) | kNegativeZeros, kNegativeZeros)}};
  }

  static MLAC_DEVICE void unpack(unsigned (&a)[4], const Codes &codes, int step, const Zeros &zeros) {
#pragma unroll
    for (int r = 0; r < 4; ++r)
      a[r] = ptx::fmaPairs(codes[0].at[step] >> 8 * (r / 2) & maskOf(r), factorOf(r), zeros.negated[r % 2]);
  }

  /// An f16 scale has more bits than a bf16. Its first four times the four of code - zero are exact, and the second
  /// multiply-add corrects that by the ratio of the rest.
  struct Scaler {
    static constexpr bool kIsWide = kIsSame<Scale, Float16>;
    /// With 2^110 in place of 2^133, the largest f16 and its reciprocal are still normal.
    static constexpr float kSumScale = kIsWide ? 0x1p23F : 1;
    Zeros zeros;
    unsigned scales[2], rests[2];

    MLAC_DEVICE void read(const Group &group, int lane) {
      const Floats<2> stored = load<2>(group.scales[lane / 4].at);
      if constexpr (!kIsWide) {
        zeros = zerosOf(group, lane);
        for (int i = 0; i < 2; ++i)
          scales[i] = twice(stored.at[i] * Codec::kSumScale);
      } else {
        const unsigned codes = group.zeros[lane / 4] * 0x10001U;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float scale = ptx::fma(stored.at[i], i == 0 ? 0x1p110F : 0x1p106F, 0x1p-100F); // never 0
          const float first = ptx::floatOf(ptx::bitsOf(scale) & 0xfff00000U);
          scales[i] = twice(first);
          rests[i] = twice(ptx::fma(scale, ptx::reciprocal(first), -1));
          zeros.negated[i] = ptx::fmaPairs((codes & maskOf(i)) | kNegativeZeros, scales[i], kNegativeZeros);
        }
      }
    }

    MLAC_DEVICE void unpack(unsigned (&a)[4], const Codes &codes, int step) const {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const unsigned exact = ptx::fmaPairs(codes[0].at[step] >> 8 * (r / 2) & maskOf(r),
                                             kIsWide ? scales[r % 2] : factorOf(r), zeros.negated[r % 2]);
        a[r] =
            kIsWide ? ptx::fmaPairs(exact, rests[r % 2], exact) : ptx::fmaPairs(exact, scales[r % 2], kNegativeZeros);
      }
    }
  };
};

template <> struct Codec<8, float> {
  /// A word for each channel and step. Byte r / 2 + 2h of word r % 2 is half h of A register r.
  using Codes = Words[2];
  struct Group {
    Floats<2> scales[8]; ///< by g
  };
  static constexpr float kSumScale = 1;

  struct Zeros {};
  static MLAC_DEVICE Zeros zerosOf(const Group &, int) { return {}; }

  /// With its exponent and mantissa moved into a bf16's, an e4m3 is 2^-120 times its value, also if it is subnormal.
  static MLAC_DEVICE unsigned moved(const Codes &codes, int step, int r) {
    const unsigned withSigns = ptx::pickBytes(codes[r % 2].at[step], r / 2 == 0 ? 0xa280 : 0xb391);
    return withSigns * 16 & 0x87f087f0U;
  }

  static MLAC_DEVICE void unpack(unsigned (&a)[4], const Codes &codes, int step, Zeros) {
    constexpr unsigned kFactors = 0x7b807b80U; // 2^120
#pragma unroll
    for (int r = 0; r < 4; ++r)
      a[r] = ptx::fmaPairs(moved(codes, step, r), kFactors, kNegativeZeros);
  }

  /// The scale is the sum of two bf16.
  struct Scaler {
    /// With 2^100 in place of 2^120, a scale may reach 2^27.
    static constexpr float kSumScale = 0x1p20F;
    unsigned highs[2], lows[2];

    MLAC_DEVICE void read(const Group &group, int lane) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float scale = group.scales[lane / 4].at[i] * 0x1p100F;
        highs[i] = twice(scale);
        lows[i] = twice(scale - ptx::floatOf(highs[i] << 16));
      }
    }

    MLAC_DEVICE void unpack(unsigned (&a)[4], const Codes &codes, int step) const {
#pragma unroll
      for (int r = 0; r < 4; ++r)
        a[r] = ptx::fmaPairs(moved(codes, step, r), highs[r % 2],
                             ptx::fmaPairs(moved(codes, step, r), lows[r % 2], kNegativeZeros));
    }
  };
};

/// The codes, followed by the groups as [band][group][strip]. Any factors take the place of a band's first groups.
template <const auto &S> struct QuantisedWeights : MatrixShape<S> {
  using Shape = MatrixShape<S>;
  using Operand = BFloat16;
  using Decoder =
      Pick<S.weights.isFp4(), Fp4Codec<S.weights.microscaling>, Codec<S.weights.bits, TypeOf<S.weights.element>>>;
  using Group = typename Decoder::Group;
  static constexpr int kGroups = S.weights.groups(), kChunkGroups = S.weights.chunkGroups(),
                       kLaneWords = S.weights.bits / 4, kRecords = Shape::kFactorGroups + kGroups;

  static constexpr bool kPadsGroups = (Shape::kChunks - 1) * kChunkDepth / S.weights.group + kChunkGroups > kGroups;

  using Codes = Words[kLaneWords][kWarpLanes];
  static constexpr Offset kCodeBytes = Offset{Shape::kBands} * kBandStrips * Shape::kChunks * sizeof(Codes);
  static constexpr Offset kMatrixBytes = kCodeBytes + Offset{Shape::kBands} * kBandStrips * kRecords * sizeof(Group);

  /// A strip's first chunk, and its first group.
  struct alignas(16) Source {
    const Codes *codes;
    const Group *groups;

    MLAC_DEVICE Source afterBands(int bands) const {
      return {codes + bands * Shape::kChunks * kBandStrips, groups + bands * kRecords * kBandStrips};
    }
  };

  static MLAC_DEVICE Source locate(const void *weights, int matrix, int strip) {
    const char *start = static_cast<const char *>(weights) + matrix * kMatrixBytes;
    return {reinterpret_cast<const Codes *>(start) + Shape::firstRecord(strip, Shape::kChunks),
            reinterpret_cast<const Group *>(start + kCodeBytes) + Shape::kFactorGroups * kBandStrips +
                Shape::firstRecord(strip, kRecords)};
  }

  /// Those of channels 2g and 2g + 1, in global memory.
  static MLAC_DEVICE const Floats<2> &factorsOf(const Source &strip, int g) {
    return reinterpret_cast<const Floats<2> *>(strip.groups + (g / 2 - Shape::kFactorGroups) * kBandStrips)[g % 2];
  }

  struct Chunk {
    const Codes &codes;
    const Group (&groups)[kChunkGroups];
  };

  /// The groups stand apart, since a copy to a place that does not start a line of 128 bytes is slower.
  template <int kPlaces> struct Chunks {
    Codes codes[kPlaces];
    Group groups[kPlaces][kChunkGroups];

    /// `index` is a multiple of `kRun`.
    template <int kCount, int kRun> MLAC_DEVICE void fetch(int first, Source from, unsigned index, unsigned lane) {
      const Words *words = from.codes[0][0] + (index * kBandStrips * kLaneWords * kWarpLanes + lane);
      const ptx::NearbyCopies<S.readsOnce> to{&codes[first][0][lane]};
#pragma unroll
      for (int i = 0; i < kCount * kLaneWords; ++i)
        to.copy16(i * sizeof(Words[kWarpLanes]),
                  words + (i / kLaneWords * kBandStrips * kLaneWords + i % kLaneWords) * kWarpLanes);

      // The groups go in pieces of 8 bytes, a lane for each.
      constexpr unsigned kGroupPieces = sizeof(Group) / 8, kChunkPieces = kGroupPieces * kChunkGroups;
#pragma unroll
      for (unsigned done = 0; done < kCount * kChunkPieces; done += kWarpLanes) {
        const unsigned piece = done + lane;
        const unsigned group = groupOf<kRun>(index, kCount == 1 ? 0 : piece / kChunkPieces) +
                               (kChunkGroups == 1 ? 0 : piece % kChunkPieces / kGroupPieces);
        // The padding past K meets zeros in the input, so any finite scale serves for it.
        const unsigned stored = kPadsGroups ? lesser(group, kGroups - 1) : group;
        ptx::copyAsync8If(piece < kCount * kChunkPieces, reinterpret_cast<Offset *>(groups[first]) + piece,
                          reinterpret_cast<const Offset *>(from.groups) +
                              (stored * kBandStrips * kGroupPieces + piece % kGroupPieces));
      }
    }
    MLAC_DEVICE Chunk at(int place) const { return {codes[place], groups[place]}; }
  };
  static_assert(sizeof(Chunks<1>) == padTo(S.weights.chunkBytes(), 16));

  /// A chunk of `BandRuns`, which reads like a `Chunk`.
  struct ChunkInBand {
    const Codes &codes;
    struct Groups {
      const Group *first;
      int last; ///< that the matrix has
      MLAC_DEVICE const Group &operator[](int own) const {
        return first[(kPadsGroups ? lesser(own, last) : own) * kBandStrips];
      }
    } groups;
  };

  template <int kBandCount, int kCount> struct BandRuns {
    static constexpr int kRunGroups = S.weights.groupsIn(kCount);
    Codes codes[kBandCount][kCount][kBandStrips];
    Group groups[kBandCount][kRunGroups][kBandStrips];

    static MLAC_DEVICE unsigned bandBytes(int index) { return sizeof codes[0] + groupBytes(index); }
    MLAC_DEVICE void fetch(int band, const Source &from, int index, ptx::Barrier &barrier) {
      ptx::copyBulk<S.readsOnce>(codes[band], from.codes + static_cast<unsigned>(index) * kBandStrips, sizeof codes[0],
                                 barrier);
      ptx::copyBulk<S.readsOnce>(groups[band], from.groups + firstGroup(index) * kBandStrips, groupBytes(index),
                                 barrier);
    }
    MLAC_DEVICE ChunkInBand at(int band, int strip, int index, int own) const {
      const int local = kRunGroups == 1 ? 0 : groupOf<kCount>(index, own) - firstGroup(index);
      return {codes[band][own][strip], {&groups[band][local][strip], kGroups - 1 - firstGroup(index + own)}};
    }

  private:
    static MLAC_DEVICE unsigned groupBytes(int index) {
      constexpr bool kEndsEarly = (Shape::kChunks - kCount) * kChunkDepth / S.weights.group + kRunGroups > kGroups;
      return (kEndsEarly ? lesser(kRunGroups, kGroups - firstGroup(index)) : kRunGroups) * sizeof groups[0][0];
    }
  };

  static MLAC_DEVICE void loadCodes(typename Decoder::Codes &codes, const auto &chunk, int lane) {
#pragma unroll
    for (int i = 0; i < kLaneWords; ++i)
      codes[i] = chunk.codes[i][S.weights.bits == 8 ? bytePieceOf(lane) : lane];
  }

protected:
  static MLAC_DEVICE int firstGroup(int index) {
    if constexpr (kChunkDepth % S.weights.group == 0)
      return index * (kChunkDepth / S.weights.group);
    return static_cast<int>(static_cast<unsigned>(index) * kChunkDepth / S.weights.group);
  }

  /// The first of chunk `own` in a run of `kRun` from `index` on. Where it is a sum, a loop works out one term ahead.
  template <int kRun> static MLAC_DEVICE int groupOf(int index, int own) {
    return kRun * kChunkDepth % S.weights.group == 0 ? firstGroup(index) + firstGroup(own) : firstGroup(index + own);
  }

  /// The group of depth `k` of a chunk.
  static MLAC_DEVICE const Group &groupAt(const auto &chunk, int index, int k) {
    if constexpr (kChunkGroups == 1)
      return chunk.groups[0];
    else if constexpr (kChunkDepth % S.weights.group == 0)
      return chunk.groups[k / S.weights.group];
    else
      return chunk.groups[(index * kChunkDepth + k) / S.weights.group - firstGroup(index)];
  }
};

/// The path for steps that lie within one group: dequantisation in packed bf16 arithmetic.
template <const auto &S> struct WholeStepWeights : QuantisedWeights<S> {
  using Base = QuantisedWeights<S>;
  using typename Base::Decoder;
  using typename Base::Group;
  static_assert(S.weights.group % 16 == 0 || Base::kGroups == 1);
  static constexpr float kSumScale = Decoder::kSumScale;
  /// The steps that are sure to share a group.
  static constexpr int kRunSteps =
      Base::kChunkGroups == 1 ? kChunkSteps : commonDivisor(S.weights.group, kChunkDepth) / 16;

  /// For many tokens, which make it cheaper to scale the weights than the sums.
  class Reader {
  public:
    static constexpr float kSumScale = Decoder::Scaler::kSumScale;

    /// It `keepsGroup` where the chunk lies in the last one's.
    MLAC_DEVICE void start(const auto &chunk, int index, int lane, bool keepsGroup = false) {
      Base::loadCodes(codes, chunk, lane);
      if (!keepsGroup)
        scaler.read(Base::groupAt(chunk, index, 0), lane);
    }

    MLAC_DEVICE void operands(unsigned (&a)[4], const auto &chunk, int index, int step, int lane) {
      if (step > 0 && step % kRunSteps == 0)
        scaler.read(Base::groupAt(chunk, index, 16 * step), lane);
      scaler.unpack(a, codes, step);
    }

  private:
    typename Decoder::Codes codes = {};
    typename Decoder::Scaler scaler = {};
  };

  /// For few tokens: the tensor cores sum the codes, which bf16 holds exactly, and each group's sum is scaled in f32.
  template <int kOctets>
  static MLAC_DEVICE void accumulate(float (&sums)[kOctets][4], const auto &chunk, int index, int lane,
                                     const OctetOperands (&b)[kOctets]) {
    typename Decoder::Codes codes;
    Base::loadCodes(codes, chunk, lane);
#pragma unroll
    for (int first = 0; first < kChunkSteps; first += kRunSteps) {
      const Group &group = Base::groupAt(chunk, index, 16 * first);
      const Floats<2> scales = load<2>(group.scales[lane / 4].at);
      float products[kOctets][4] = {};
#pragma unroll
      for (int step = first; step < first + kRunSteps; ++step) {
        unsigned a[4];
        Decoder::unpack(a, codes, step, Decoder::zerosOf(group, lane));
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet)
          ptx::mma<BFloat16>(products[octet], a, b[octet][2 * step], b[octet][2 * step + 1]);
      }
#pragma unroll
      for (int i = 0; i < 4 * kOctets; ++i)
        sums[i / 4][i % 4] += scales.at[i % 4 / 2] * products[i / 4][i % 4];
    }
  }
};

/// FP4's groups are so short that few tokens too are better off scaling the weights, which loses nothing.
template <const auto &S> struct Fp4Weights : WholeStepWeights<S> {
  using Base = WholeStepWeights<S>;

  template <int kOctets>
  static MLAC_DEVICE void accumulate(float (&sums)[kOctets][4], const auto &chunk, int index, int lane,
                                     const OctetOperands (&b)[kOctets]) {
    typename Base::Reader reader;
    reader.start(chunk, index, lane);
    float products[kOctets][4] = {};
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      unsigned a[4];
      reader.operands(a, chunk, index, step, lane);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
        ptx::mma<BFloat16>(products[octet], a, b[octet][2 * step], b[octet][2 * step + 1]);
    }
#pragma unroll
    for (int i = 0; i < 4 * kOctets; ++i)
      sums[i / 4][i % 4] += products[i / 4][i % 4];
  }
};

template <const auto &S> using StepWeights = Pick<S.weights.isFp4(), Fp4Weights<S>, WholeStepWeights<S>>;

/// The path for int4 in groups of any size: each weight looks up its own group.
template <const auto &S> struct AnyGroupWeights : QuantisedWeights<S> {
  using Base = QuantisedWeights<S>;
  using Reader = StepReader<AnyGroupWeights>;
  static constexpr float kSumScale = 1;

  static MLAC_DEVICE void operands(unsigned (&a)[4], const auto &chunk, int index, int step, int lane) {
    const unsigned word = chunk.codes[0][lane].at[step];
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
  static MLAC_DEVICE void accumulate(float (&sums)[kOctets][4], const auto &chunk, int index, int lane,
                                     const OctetOperands (&b)[kOctets]) {
    accumulateOperands<AnyGroupWeights>(sums, chunk, index, lane, b);
  }
};

/// Whole tiles and whole groups, so the kernels' edge masks fold away.
template <const auto &S> struct MarlinWeights : StepWeights<S> {
  static_assert(S.weights.channels % 64 == 0 && S.weights.depth % 128 == 0 && S.weights.depth % S.weights.group == 0,
                "the Marlin rule");
};

/// Any K, N and group size. It pays for an edge mask or a lookup only where its shape needs one.
template <const auto &S, bool kWholeSteps = (S.weights.group % 16 == 0 || S.weights.group >= S.weights.depth)>
struct FallbackWeights : StepWeights<S> {};
template <const auto &S> struct FallbackWeights<S, false> : AnyGroupWeights<S> {};

template <const auto &S>
using WeightsOf = Pick<S.weights.kind == WeightKind::Dense, DenseWeights<S>,
                       Pick<S.weights.kind == WeightKind::Marlin, MarlinWeights<S>, FallbackWeights<S>>>;

} // namespace mlac
