// What this process's cgroups allow it, under version 1 or 2. The strictest of its own group and those above it counts.
// `root` stands for "/".
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace mlac::cgroups {

/// The processors' worth of time, rounded up.
std::optional<int> processorQuota(const std::filesystem::path &root = "/");

/// The bytes that it can still allocate, or what the machine has available if that is less. Cached files count as free,
/// since the system can drop them.
int64_t availableMemory(const std::filesystem::path &root = "/");

} // namespace mlac::cgroups
