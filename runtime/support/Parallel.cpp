#include "runtime/support/Parallel.h"

#include "runtime/support/Arithmetic.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <thread>
#include <vector>

#include <sched.h>

namespace mlac {
namespace {

/// Version 2 has "QUOTA PERIOD" or "max PERIOD" in one file. Version 1 has a file for each, and -1 for no quota.
std::optional<int> quotaOf(const std::filesystem::path &group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(static_cast<int>(divideUp(quota, period))) : std::nullopt;
}

} // namespace

std::optional<int> processorQuota(const std::filesystem::path &root) {
  std::optional<int> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  // A line is "NUMBER:CONTROLLERS:PATH", and version 2 lists no controllers.
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // Every group above counts too. In a container, the top of the tree is the container's own group.
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const std::optional<int> quota = quotaOf(root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu") / group))
        least = std::min(*quota, least.value_or(*quota));
      if (group.empty())
        break;
    }
  }
  return least;
}

int availableThreads(std::optional<int> quota) {
  cpu_set_t allowed;
  const int processors = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                             ? CPU_COUNT(&allowed)
                             : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(std::min(processors, quota.value_or(processors)), 1);
}

void parallelFor(int64_t count, int threads, const std::function<void(int64_t, int)> &work) {
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto drain = [&](int thread) {
    try {
      for (int64_t index = next++; index < count && !failed; index = next++)
        work(index, thread);
    } catch (...) {
      if (!failed.exchange(true))
        failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int thread = 1; thread < std::min<int64_t>(threads, count); ++thread)
      helpers.emplace_back(drain, thread);
    drain(0);
  }
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace mlac
