#include "codegen/weights/Rounding.h"

#include "support/Error.h"

#include <algorithm>
#include <cmath>

namespace mlac {
namespace {

constexpr float kLargestCode = 15;

float roundedTo(FloatKind element, float value) {
  return element == FloatKind::BF16 ? fromBFloat16(toBFloat16(value)) : fromFloat16(toFloat16(value));
}

/// A NaN gives 0.
int nearestCode(float steps, float largest = kLargestCode) {
  return static_cast<int>(std::max(0.0F, std::min(steps + 0.5F, largest)));
}

RoundingError roundGroup(std::span<const float> values, FloatKind element, uint8_t *codes, float &scale,
                         uint8_t &zero) {
  float least = 0;
  float most = 0;
  for (const float value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const float step = roundedTo(element, (most - least) / kLargestCode);
  const float inverse = std::isnormal(step) ? 1 / step : 0;
  const int zeroCode = nearestCode(-least * inverse);
  RoundingError tally;
  for (const float value : values) {
    const int code = nearestCode(value * inverse + static_cast<float>(zeroCode));
    const double error = static_cast<float>(code - zeroCode) * step - value;
    *codes++ = static_cast<uint8_t>(code);
    tally += {error * error, static_cast<double>(value) * value};
  }
  scale = step;
  zero = static_cast<uint8_t>(zeroCode);
  return tally;
}

} // namespace

WeightRows roundToBytes(const WeightRows &rows, int64_t group) {
  constexpr float kLargest = 127;
  WeightRows result(rows.rows, rows.columns, group, Coding::Int8);
  for (int64_t row = 0, index = 0; row < rows.rows; ++row)
    for (int64_t column = 0; column < rows.columns; column += group, ++index) {
      const int64_t first = row * rows.columns + column;
      const auto values = std::span(rows.values).subspan(first, std::min(group, rows.columns - column));
      float largest = 0;
      for (const float value : values)
        largest = std::max(largest, std::abs(value));
      const float step = result.scales[index] = largest / kLargest;
      const float inverse = std::isnormal(step) ? 1 / step : 0;
      std::ranges::transform(values, &result.codes[first], [&](float value) {
        return nearestCode(value * inverse + kLargest, 2 * kLargest) - static_cast<int>(kLargest);
      });
    }
  return result;
}

double RoundingError::relative() const { return values == 0 ? 0 : std::sqrt(errors / values); }

void RoundingError::operator+=(const RoundingError &other) {
  errors += other.errors;
  values += other.values;
}

WeightRows Rounder::round(const std::string &weightName, const WeightRows &rows, int64_t group, FloatKind element) {
  WeightRows result(rows.rows, rows.columns, group);
  RoundingError tally;
  for (int64_t row = 0, index = 0; row < rows.rows; ++row)
    for (int64_t column = 0; column < rows.columns; column += group, ++index) {
      const int64_t first = row * rows.columns + column;
      tally += roundGroup(std::span(rows.values).subspan(first, std::min(group, rows.columns - column)), element,
                          &result.codes[first], result.scales[index], result.zeros[index]);
    }
  if (!std::isfinite(tally.errors))
    fail(weightName, " holds values too large to quantise");
  const std::scoped_lock lock(mutex);
  byWeight[weightName] += tally;
  return result;
}

} // namespace mlac
