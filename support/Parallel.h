#pragma once

#include "support/Cgroups.h"

#include <cstdint>
#include <functional>
#include <optional>

namespace mlac {

/// The lesser of the quota and the processors that this process may run on. Threads beyond a quota get throttled while
/// the others wait for them.
int availableThreads(std::optional<int> quota = cgroups::processorQuota());

/// Calls `work(index, thread)` for each index below `count`, on threads that last for this call.
/// The first exception stops the remaining work and is thrown again here.
void parallelFor(int64_t count, int threads, const std::function<void(int64_t index, int thread)> &work);

} // namespace mlac
