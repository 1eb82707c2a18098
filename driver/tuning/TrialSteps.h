#pragma once

#include "driver/tuning/Search.h"
#include "runtime/artifact/Artifact.h"

#include <optional>

namespace mlac {

/// For each program of a plan, the site of each launch.
using LaunchSites = std::vector<std::vector<std::optional<Site>>>;

/// Times each program of the artifact on the first GPU, at a few sizes, and gathers logits. The steps depend only on
/// the programs' ranges, so they are the same in every trial.
Trial runTrialSteps(const Artifact &artifact, const LaunchSites &sites);

} // namespace mlac
