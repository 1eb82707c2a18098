#pragma once

#include <map>
#include <string>
#include <vector>

namespace mlac {

/// A kernel's job, named by its shapes and its most rows, and the variants that can do it.
struct Site {
  std::string name;
  std::vector<std::string> variants;
  size_t taken = 0;
};

/// For each site, the name of a variant.
using Variants = std::map<std::string, std::string>;

} // namespace mlac
