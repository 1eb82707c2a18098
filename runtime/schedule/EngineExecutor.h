#pragma once

#include "runtime/schedule/Executor.h"

namespace mlac {

/// Loads the artifact into an engine that is sized for serving.
std::unique_ptr<Executor> makeEngineExecutor(const Artifact &artifact, const DeviceOptions &deviceOptions,
                                             const SchedulerOptions &options);

} // namespace mlac
