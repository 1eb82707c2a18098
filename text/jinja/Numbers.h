// Numbers to and from text, as Python has them.
#pragma once

#include "text/jinja/Value.h"

#include <charconv>

namespace mlac::jinja {

/// `int(text, base)`. Undefined if that is no integer, or has more than 64 bits.
Value parseInteger(std::string_view text, int64_t base);
/// `float(text)`, or undefined.
Value parseFloat(std::string_view text);

/// Drops the fraction, and refuses what has more than 64 bits.
int64_t truncateToInteger(double value);

/// `repr` of an integer or a float.
std::string numberText(Value number);
/// As `printf` writes it in the C locale.
std::string floatText(double value, std::chars_format format, int64_t precision);

} // namespace mlac::jinja
