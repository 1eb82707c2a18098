#pragma once

#include "runtime/profile/Profile.h"
#include "support/File.h"

namespace mlac {

struct TracedStep {
  std::string title;
  const Profile *profile = nullptr;
};

/// The steps in the Trace Event format, which Perfetto and chrome://tracing open. Each step is a process. Its first
/// track has the time charged to each launch, and the others have the launches' whole lives, which overlap.
std::string traceOf(std::span<const TracedStep> steps, const Plan &plan);

/// What such a file says.
struct Trace {
  /// The whole life of one launch, in microseconds.
  struct Slice {
    std::string kernel, layers;
    double start = 0, duration = 0;
    Cost cost = {};
  };
  struct Step {
    std::string title;
    std::vector<Slice> slices; ///< in the order of the launches
  };

  std::vector<Step> steps;
  DeviceLimits limits;
};

/// Refuses any file that `traceOf` has not written.
Trace readTrace(const Path &path);

} // namespace mlac
