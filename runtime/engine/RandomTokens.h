#pragma once

#include "runtime/artifact/Plan.h"

#include <random>

namespace mlac {

inline std::vector<int> randomTokens(const Plan &plan, int count, std::mt19937 &random) {
  std::vector<int> tokens(count);
  std::ranges::generate(tokens, [&] { return std::uniform_int_distribution(0, plan.vocabulary - 1)(random); });
  return tokens;
}

} // namespace mlac
