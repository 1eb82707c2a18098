#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace mlac {

/// Hears how far a long task has come, from any thread. It may throw to stop the task.
using Progress = std::function<void(std::string_view task, int64_t done, int64_t total)>;

} // namespace mlac
