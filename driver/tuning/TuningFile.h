// What `mlac-compile --tune` has found. docs/guide/tuning.md describes the JSON.
#pragma once

#include "passes/lowering/Site.h"

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace mlac {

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
