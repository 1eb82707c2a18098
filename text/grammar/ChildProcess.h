#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace mlac {

/// Returns what `work` returns in a copy of this process, which can be stopped at any point, and whose crash harms
/// nobody. What `work` throws comes back as an Error. So does a broken limit, in which `task` names the work.
/// The copy has only the calling thread, so `work` must take no lock that another may hold.
std::string runInChild(std::string_view task, std::chrono::milliseconds time, int64_t bytes,
                       const std::function<std::string()> &work);

} // namespace mlac
