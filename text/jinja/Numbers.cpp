#include "text/jinja/Numbers.h"

#include "support/Error.h"
#include "text/jinja/Unicode.h"

#include <cmath>

namespace mlac::jinja {
namespace {

/// A number's text in lower case, without the space around it, its sign, or the underscores between its digits.
struct Numeral {
  explicit Numeral(std::string_view text) {
    text = trimStart(trimEnd(text));
    negative = text.starts_with('-');
    if (negative || text.starts_with('+'))
      text.remove_prefix(1);
    const auto isDigitAt = [&](size_t i) { return i < text.size() && text[i] >= '0' && text[i] != '_'; };
    for (size_t i = 0; i < text.size(); ++i)
      if (text[i] != '_' || !isDigitAt(i - 1) || !isDigitAt(i + 1))
        digits += text[i] >= 'A' && text[i] <= 'Z' ? static_cast<char>(text[i] - 'A' + 'a') : text[i];
  }

  bool negative;
  std::string digits;
};

int64_t baseOfPrefix(std::string_view digits) {
  return digits.starts_with("0x") ? 16 : digits.starts_with("0o") ? 8 : digits.starts_with("0b") ? 2 : 0;
}

} // namespace

Value parseInteger(std::string_view text, int64_t base) {
  const Numeral numeral(text);
  std::string_view digits = numeral.digits;
  if (const int64_t prefix = baseOfPrefix(digits); prefix != 0 && (base == 0 || base == prefix)) {
    base = prefix;
    digits.remove_prefix(2);
  }
  base = base == 0 ? 10 : base;
  if (base < 2 || base > 36)
    return {};
  uint64_t magnitude = 0;
  const auto [end, fault] = std::from_chars(digits.begin(), digits.end(), magnitude, static_cast<int>(base));
  if (fault != std::errc() || end != digits.end() || (numeral.negative && magnitude > uint64_t{1} << 63))
    return {};
  return numeral.negative ? Value::integer(static_cast<int64_t>(-magnitude)) : Value::unsignedInteger(magnitude);
}

Value parseFloat(std::string_view text) {
  const Numeral numeral(text);
  const std::string_view digits = numeral.digits;
  double magnitude = 0;
  const auto [end, fault] = std::from_chars(digits.begin(), digits.end(), magnitude);
  if (fault == std::errc::invalid_argument || end != digits.end() || digits.starts_with('-') || digits.ends_with(')'))
    return {};
  if (fault == std::errc::result_out_of_range) {
    const bool isTiny = digits.find('e') == kNowhere ? digits.front() <= '0' : digits.find("e-") != kNowhere;
    magnitude = isTiny ? 0 : HUGE_VAL;
  }
  return Value::real(numeral.negative ? -magnitude : magnitude);
}

int64_t truncateToInteger(double value) {
  if (std::isnan(value) || value < -0x1p63 || value >= 0x1p63)
    fail(numberText(Value::real(value)), " does not fit an integer of 64 bits");
  return static_cast<int64_t>(value);
}

std::string numberText(Value number) {
  if (number.isInteger()) {
    const long double exact = number.asNumber();
    return exact < 0 ? std::to_string(number.asInteger()) : std::to_string(static_cast<uint64_t>(exact));
  }
  const double value = number.asFloat();
  if (std::isnan(value))
    return "nan";
  const bool isFixed = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  const auto format = isFixed ? std::chars_format::fixed : std::chars_format::scientific;
  char buffer[32];
  const std::string text(buffer, std::to_chars(buffer, std::end(buffer), value, format).ptr);
  return isFixed && text.find('.') == kNowhere ? text + ".0" : text;
}

std::string floatText(double value, std::chars_format format, int64_t precision) {
  constexpr int kMaxPrecision = 400, kMaxWholeDigits = 309;
  if (precision > kMaxPrecision)
    fail("a precision of ", precision, " is past the limit of ", kMaxPrecision, " digits");
  char buffer[kMaxWholeDigits + kMaxPrecision + 2];
  return {buffer, std::to_chars(buffer, std::end(buffer), value, format, static_cast<int>(precision)).ptr};
}

} // namespace mlac::jinja
