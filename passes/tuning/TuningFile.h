// What `mlac-compile --tune` has found. docs/tuning.md describes the JSON.
#pragma once

#include <map>
#include <string>
#include <string_view>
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

struct TuningFile {
  struct Entry {
    std::string variant;
    /// The evidence, which no compile needs: each variant's time at each size of step that was tried.
    std::map<std::string, std::vector<double>> microseconds = {};
    std::string card = {};
  };

  std::string arch;
  std::map<std::string, Entry> sites = {};

  Variants variants() const;
  std::string serialise() const;
  static TuningFile parse(std::string_view text, const std::string &origin);
};

/// The tuning that comes with the compiler, which is empty for most architectures.
const Variants &shippedVariants(std::string_view arch);

} // namespace mlac
