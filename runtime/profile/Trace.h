#pragma once

#include "runtime/profile/Profile.h"

namespace mlac {

struct TracedStep {
  std::string title;
  const Profile *profile = nullptr;
};

/// The steps in the Trace Event format, which Perfetto and chrome://tracing open. Each step is a process. Its first
/// track has the time charged to each launch, and the others have the launches' whole lives, which overlap.
std::string traceOf(std::span<const TracedStep> steps, const Plan &plan);

} // namespace mlac
