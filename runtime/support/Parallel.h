#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

namespace mlac {

/// The processors' worth of time that this process's cgroups allow it, rounded up. `root` stands for "/".
std::optional<int> processorQuota(const std::filesystem::path &root = "/");
/// The lesser of that and the processors that this process may run on. Threads beyond a quota get throttled while
/// the others wait for them.
int availableThreads(std::optional<int> quota = processorQuota());

/// Calls `work(index, thread)` for each index below `count`, on threads that last for this call.
/// The first exception stops the remaining work and is thrown again here.
void parallelFor(int64_t count, int threads, const std::function<void(int64_t index, int thread)> &work);

} // namespace mlac
