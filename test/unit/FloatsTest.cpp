#include "support/Floats.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <limits>

namespace mlac {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// A 16-bit format, with its values worked out from the definition of IEEE 754 and not by moving bits.
struct Format {
  int fractionBits, bias;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);

  int infinity() const { return (2 * bias + 1) << fractionBits; }
  /// At the bits of infinity this gives the next power of two, which is what rounding compares with.
  double magnitude(int bits) const {
    const int exponent = bits >> fractionBits;
    const int significand = bits % (1 << fractionBits) + (exponent == 0 ? 0 : 1 << fractionBits);
    return std::ldexp(significand, std::max(exponent, 1) - bias - fractionBits);
  }
};

class SixteenBits : public testing::TestWithParam<Format> {};

INSTANTIATE_TEST_SUITE_P(Floats, SixteenBits,
                         testing::Values(Format{10, 15, fromFloat16, toFloat16},
                                         Format{7, 127, fromBFloat16, toBFloat16}),
                         [](const auto &test) { return test.index == 0 ? "f16" : "bf16"; });

TEST_P(SixteenBits, EveryFiniteValueConvertsExactly) {
  const Format &format = GetParam();
  for (int bits = 0; bits < format.infinity(); ++bits) {
    const auto value = static_cast<float>(format.magnitude(bits));
    ASSERT_EQ(format.widen(bits), value) << bits;
    ASSERT_EQ(std::bit_cast<uint32_t>(format.widen(bits | 0x8000)), std::bit_cast<uint32_t>(-value)) << bits;
    ASSERT_EQ(format.narrow(value), bits);
    ASSERT_EQ(format.narrow(-value), bits | 0x8000);
  }
}

TEST_P(SixteenBits, EveryGapRoundsToNearestWithTiesToEven) {
  const Format &format = GetParam();
  for (int below = 0; below < format.infinity(); ++below) {
    const auto middle = static_cast<float>((format.magnitude(below) + format.magnitude(below + 1)) / 2);
    ASSERT_EQ(format.narrow(std::nextafter(middle, 0.0F)), below);
    ASSERT_EQ(format.narrow(middle), below + below % 2);
    ASSERT_EQ(format.narrow(std::nextafter(middle, kInfinity)), below + 1);
  }
}

TEST_P(SixteenBits, InfinitiesKeepTheirSign) {
  const Format &format = GetParam();
  EXPECT_EQ(format.widen(format.infinity()), kInfinity);
  EXPECT_EQ(format.widen(format.narrow(-kInfinity)), -kInfinity);
  EXPECT_EQ(format.narrow(std::numeric_limits<float>::max()), format.infinity());
}

TEST_P(SixteenBits, NaNsStayNaNs) {
  const Format &format = GetParam();
  for (int bits = format.infinity() + 1; bits < 0x8000; ++bits)
    ASSERT_TRUE(std::isnan(format.widen(bits))) << bits;
  // Plain rounding would turn the first into infinity, and carry the second over into zero.
  for (const uint32_t bits : {0x7f800001U, 0xffffffffU})
    EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::bit_cast<float>(bits))))) << bits;
}

TEST(Floats, ArraysConvertAtOddAddressesAndTouchNothingElse) {
  const std::array values = {1.0F, -2.5F, 0.15625F};
  for (const FloatKind kind : {FloatKind::F32, FloatKind::F16, FloatKind::BF16}) {
    std::array<uint8_t, 16> stored = {};
    stored.fill(0xab);
    narrowFloats(kind, values, &stored[1]);
    EXPECT_EQ(stored[0], 0xab);
    EXPECT_EQ(stored[1 + 3 * bytesOf(kind)], 0xab);
    EXPECT_EQ(stored[bytesOf(kind)], kind == FloatKind::F16 ? 0x3c : 0x3f) << "the high byte of 1.0";
    std::array<float, 3> widened = {};
    widenFloats(kind, &stored[1], widened);
    EXPECT_EQ(widened, values);
  }
}

} // namespace
} // namespace mlac
