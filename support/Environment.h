#pragma once

#include <cstdlib>
#include <string>

namespace mlac {

/// Empty where the variable is not set.
inline std::string environment(const char *variable) {
  const char *value = std::getenv(variable); // NOLINT(concurrency-mt-unsafe): mlac never changes its environment
  return value ? value : "";
}

} // namespace mlac
