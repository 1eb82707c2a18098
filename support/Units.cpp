#include "support/Units.h"

#include "support/Error.h"

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iomanip>

namespace mlac {

std::string formatBytes(int64_t bytes) {
  if (bytes < kKiB)
    return concat(bytes, " bytes");
  constexpr std::array kUnits = {" KiB", " MiB", " GiB", " TiB"};
  double value = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; value >= kKiB && unit + 1 < kUnits.size(); ++unit)
    value /= kKiB;
  return concat(std::fixed, std::setprecision(2), value, kUnits[unit]);
}

std::string formatCount(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto position = std::ssize(digits) - 3; position > (count < 0 ? 1 : 0); position -= 3)
    digits.insert(position, ",");
  return digits;
}

std::optional<int64_t> parseBytes(std::string_view text, int64_t leastWithoutUnit) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc())
    return std::nullopt;
  std::string unit;
  for (const char letter : std::string_view(end, text.end()))
    if (letter != ' ')
      unit += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));

  if (unit.empty() && value != 0 && value < static_cast<double>(leastWithoutUnit))
    return std::nullopt;
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string suffix = unit.substr(1);
    if (power == std::string_view::npos || (!suffix.empty() && suffix != "b" && suffix != "ib"))
      return std::nullopt;
    value *= std::pow(suffix == "b" ? 1000.0 : 1024.0, power + 1);
  }
  if (std::isnan(value) || value < 0 || value >= 0x1p62)
    return std::nullopt;
  return static_cast<int64_t>(value);
}

} // namespace mlac
