#pragma once

#include "runtime/engine/EngineSizes.h"
#include "runtime/schedule/Scheduler.h"

namespace mlac {

/// Divides the memory between the steps and the cache, and shrinks the context to fit unless the options fix it.
/// Refuses what the options fix, if that cannot fit.
EngineSizes fitServer(const Plan &plan, const DeviceMemory &memory, const SchedulerOptions &options);

} // namespace mlac
