// How 4-bit codes lie in a word of the `fragments` layout, for the compiler's packing and for the GPU's repacking.
#pragma once

namespace mlac {

/// The codes of a lane's four registers for a step, each with a code at the start of either half.
using StepCodes = unsigned[4];

/// Half h of register r goes to nibble r + 4h.
constexpr unsigned int4Word(const StepCodes &codes) {
  return codes[0] | codes[1] << 4 | codes[2] << 8 | codes[3] << 12;
}

/// Each register has its signs, exponents and mantissas where a bf16 does, and is then moved into the bits that the
/// others leave free. codegen/cuda/kernels/linear/fp4.cuh draws that.
constexpr unsigned fp4Word(const StepCodes &codes) {
  const auto placed = [&](int r) { return (codes[r] & 0x00080008U) << 12 | (codes[r] & 0x00070007U) << 6; };
  constexpr unsigned kMantissas = 0x00400040U;
  return placed(0) | placed(1) >> 6 | placed(2) << 6 | placed(2) >> 26 | (placed(3) & ~kMantissas) >> 4 |
         (placed(3) & kMantissas) << 4;
}

} // namespace mlac
