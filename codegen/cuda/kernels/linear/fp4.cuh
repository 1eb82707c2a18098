// The codec of MXFP4 and NVFP4, for quantised.cuh. A code has 2 significant bits and a scale at most 4, so their
// product is exact in bf16. NVFP4's factor for a channel is left to the f32 sums.
#pragma once

#include "linear/weights.cuh"

namespace mlac {

template <Microscaling kKind> struct Fp4Codec {
  /// A word for each step.
  using Codes = Words[1];
  struct alignas(8) Group {
    Vector<unsigned char, 2> scales[8]; ///< by g
  };

  /// With its sign, exponent and mantissa in a bf16's bits 15, 8 to 7 and 6, an e2m1 is 2^-126 times its value, also if
  /// it is subnormal. The four registers of a step lie in its word so that nine shifts and masks bring them there:
  ///
  ///     bit of a half   15 14 13 12 11 10  9  8  7  6  5  4  3  2  1  0
  ///     register 0       s                    e  e  m
  ///     register 1                         s                    e  e  m
  ///     register 2          e  e  m                    s                   the sign is the other half's
  ///     register 3                   s  m                 e  e
  static MLAC_DEVICE unsigned moved(unsigned word, int r) {
    constexpr unsigned kFields = 0x81c081c0U, kMantissas = 0x00400040U;
    if (r == 3)
      return (word << 4 & (kFields & ~kMantissas)) | (word >> 4 & kMantissas);
    return (r == 0 ? word : r == 1 ? word << 6 : word >> 6 | word << 26) & kFields;
  }

  /// With 2^87 in place of 2^126, a scale may reach 2^40, the most that is packed. Weights are exact down to 2^-94.
  static constexpr unsigned kScaleExponent = 87;
  static constexpr float kSumScale = 0x1p39F;

  struct Scaler {
    static constexpr float kSumScale = Fp4Codec::kSumScale;
    unsigned scales[2];

    /// One integer multiply-add makes a byte both halves of a pair.
    MLAC_DEVICE void read(const Group &group, int lane) {
      constexpr unsigned kUnit = 0x10001U << (scaleByteOf(kKind).shift - 16);
      constexpr unsigned kBias = kUnit * scaleByteOf(kKind).offset + 0x10001U * (kScaleExponent << 7);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        scales[i] = group.scales[lane / 4].at[i] * kUnit + kBias;
    }

    MLAC_DEVICE void unpack(unsigned (&a)[4], const Codes &codes, int step) const {
#pragma unroll
      for (int r = 0; r < 4; ++r)
        a[r] = ptx::fmaPairs(moved(codes[0].at[step], r), scales[r % 2], kNegativeZeros);
    }
  };
};

} // namespace mlac
