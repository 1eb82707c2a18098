#pragma once

#include <cstdint>
#include <functional>

namespace mlac {

/// The lesser of the processors that this process may run on and its cgroup's quota.
int availableThreads();

/// Calls `work(index, thread)` for each index below `count`, on threads that last for this call.
/// The first exception stops the remaining work and is thrown again here.
void parallelFor(int64_t count, int threads, const std::function<void(int64_t index, int thread)> &work);

} // namespace mlac
