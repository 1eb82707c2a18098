// Finds each site's fastest variant. All sites try their n-th variants in one trial, so the trials are few.
#pragma once

#include "driver/tuning/TuningFile.h"

#include <functional>

namespace mlac {

/// A run of the same steps with one variant at each site.
struct Trial {
  struct SiteRun {
    Site site;
    std::map<size_t, double> microseconds = {}; ///< for one layer, by the number of the step
    bool spills = false;
    /// In steps of one token, over all layers and with the launches before and after. Elsewhere 0.
    double withNeighbours = 0;
  };

  std::map<std::string, SiteRun> sites;
  std::vector<double> stepMicroseconds;
  std::vector<std::vector<float>> logits;
};

/// Sites take their variant in `pinned`, or else the one of this `number`, or else their first.
using RunTrial = std::function<Trial(size_t number, const Variants &pinned)>;

struct SearchResult {
  std::map<std::string, TuningFile::Entry> sites;
  std::vector<std::pair<std::string, std::string>> wrong; ///< the sites and variants that changed the logits
  size_t changed = 0;                                     ///< sites whose first variant has lost
};

/// Variants differ in the order of their sums, and so in how those round. In bf16 that moves a row of logits by under
/// 1%. A code of 8 bits that is tipped moves 16 times as far, and a sixteenth as many are, so the error is 4 times
/// that.
constexpr double kMaxRowError = 0.02, kMaxRowErrorIn8Bits = 4 * kMaxRowError;

/// The first variants, which the compiler's tests cover, are the reference for the logits.
SearchResult searchVariants(const RunTrial &run, const std::function<void(size_t done, size_t total)> &progress,
                            double maxRowError = kMaxRowError);

} // namespace mlac
