// Floats of 8 bits in integer arithmetic, for the formats and the GPUs that have no instructions for them.
#pragma once

#include "types.cuh"

namespace mlac {

/// A sign, an exponent and `kMantissaBits`. There are no infinities.
template <int kMantissaBits> struct Float8 {
  static constexpr unsigned kBias = (1U << (6 - kMantissaBits)) - 1;
  /// e4m3 keeps its last code for NaN.
  static constexpr unsigned kLargestCode = kMantissaBits == 3 ? 0x7e : 0x7f;

  /// Takes the bits of an f32. It rounds to nearest, ties to even, and saturates. A NaN gives 0x7f.
  static constexpr unsigned nearest(unsigned bits) {
    constexpr int kLeastNormal = 128 - kBias; // as an f32's exponent
    const unsigned magnitude = bits & 0x7fffffffU;
    if (magnitude > 0x7f800000U)
      return 0x7f;
    const int lacking = kLeastNormal - static_cast<int>(magnitude >> 23);
    const unsigned fixed = lacking > 0 ? (magnitude & 0x7fffffU) | 0x800000U : magnitude - ((kLeastNormal - 1) << 23);
    const int shift = 23 - kMantissaBits + (lacking < 0 ? 0 : lacking > 8 ? 8 : lacking);
    const unsigned code = (fixed + (1U << (shift - 1)) - 1 + (fixed >> shift & 1)) >> shift;
    return (code < kLargestCode ? code : kLargestCode) | (bits >> 24 & 0x80);
  }

  /// A pair of f16 from a word's bytes 1 and 3. They are their values over `kMovedUnit`, also if subnormal.
  static constexpr unsigned moved(unsigned word) {
    return (word & 0x80008000U) | (word >> (kMantissaBits - 2) & 0x7f007f00U >> (kMantissaBits - 2));
  }
  static constexpr float kMovedUnit = 1U << (15 - kBias);
};

} // namespace mlac
