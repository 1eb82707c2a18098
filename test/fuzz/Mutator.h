#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace mlac::fuzz {

/// Makes a few changes to `input`, the same ones for the same `randomSeed`, and borrows parts from `donors`.
/// JSON is mostly changed value by value, since few changes to its bytes would get past the parser.
std::string mutate(std::string input, std::span<const std::string> donors, uint64_t randomSeed);

} // namespace mlac::fuzz
