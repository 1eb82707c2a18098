// The floating-point types that weights are stored in, and conversions that need no special instructions.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

namespace mlac {

enum class FloatKind : uint8_t { F32, F16, BF16 };

constexpr int64_t bytesOf(FloatKind kind) { return kind == FloatKind::F32 ? 4 : 2; }

/// What a quantised weight's codes are: integers from 0 to 15, e4m3 floats, signed bytes, or e2m1 floats. The scales of
/// MXFP4 are powers of two. Those of NVFP4 are e4m3 floats, and each of its rows has a further factor.
enum class Coding : uint8_t { Int4, Fp8, Int8, Mxfp4, Nvfp4 };
constexpr const char *kCodingNames[] = {"int4", "fp8", "int8", "mxfp4", "nvfp4"};

constexpr const char *nameOfCoding(Coding coding) { return kCodingNames[static_cast<int>(coding)]; }
constexpr bool isFp4(Coding coding) { return coding == Coding::Mxfp4 || coding == Coding::Nvfp4; }
constexpr int64_t bitsOf(Coding coding) { return coding == Coding::Int4 || isFp4(coding) ? 4 : 8; }

inline float fromBFloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

/// Rounds to nearest, ties to even.
inline uint16_t toBFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool isNaN = (bits & 0x7fffffffU) > 0x7f800000U;
  return isNaN ? 0x7fc0 : static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

inline float fromFloat16(uint16_t bits) {
  // Moved into place, the exponent is 127 - 15 = 112 too low. Multiplying corrects that, subnormals included.
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  const bool isFinite = (bits & 0x7c00U) != 0x7c00U;
  const uint32_t widened =
      isFinite ? std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F) : magnitude | 0x7f800000U;
  return std::bit_cast<float>(widened | (bits & 0x8000U) << 16);
}

/// Rounds to nearest, ties to even; too large a value becomes infinite.
inline uint16_t toFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  // One unit in the last place of 0.5 is 2^-24, the smallest f16, so the addition does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ffU;
  const uint32_t normal = (magnitude - (112U << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
  uint32_t narrowed = magnitude < std::bit_cast<uint32_t>(0x1p-14F) ? subnormal : normal;
  if (magnitude >= std::bit_cast<uint32_t>(65536.0F))
    narrowed = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  return static_cast<uint16_t>(narrowed | (bits >> 16 & 0x8000U));
}

/// e4m3 has no infinities, and its NaN, all ones after the sign, is not told from 480 here.
inline float fromFloat8(uint8_t bits) {
  const uint32_t magnitude = bits & 0x7fU;
  const float value = magnitude < 8 ? static_cast<float>(magnitude) * 0x1p-9F
                                    : std::bit_cast<float>((magnitude << 20) + ((127U - 7) << 23));
  return bits >> 7 ? -value : value;
}

/// e2m1, whose sign is bit 3.
constexpr float fromFloat4(uint8_t bits) {
  constexpr float kMagnitudes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  return (bits & 8U) != 0 ? -kMagnitudes[bits & 7U] : kMagnitudes[bits & 7U];
}

/// Neither `from` nor `to` need be aligned.
void widenFloats(FloatKind kind, const void *from, std::span<float> to);
void narrowFloats(FloatKind kind, std::span<const float> from, void *to);

} // namespace mlac
