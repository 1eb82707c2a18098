#include "support/Cgroups.h"

#include "support/Arithmetic.h"
#include "support/Units.h"

#include <algorithm>
#include <fstream>
#include <limits>

namespace mlac::cgroups {
namespace {

namespace fs = std::filesystem;

/// The number after `key` in one of the kernel's tables.
std::optional<int64_t> readStatistic(const fs::path &path, std::string_view key) {
  std::ifstream table(path);
  int64_t value = 0;
  for (std::string word; table >> word;)
    if (word == key && table >> value)
      return value;
  return std::nullopt;
}

/// Version 2 has "QUOTA PERIOD" or "max PERIOD" in one file. Version 1 has a file for each, and -1 for no quota.
std::optional<int> quotaOf(const fs::path &group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(static_cast<int>(divideUp(quota, period))) : std::nullopt;
}

/// Where there is no limit, version 2 has "max" and version 1 has nearly 2^63. The use includes the groups below.
std::optional<int64_t> memoryLeftIn(const fs::path &group) {
  for (const auto &[file, use] : {std::pair("memory.max", "anon"), std::pair("memory.limit_in_bytes", "total_rss")})
    if (int64_t limit = 0; std::ifstream(group / file) >> limit)
      return std::max<int64_t>(limit - readStatistic(group / "memory.stat", use).value_or(0), 0);
  return std::nullopt;
}

template <class Limit>
std::optional<Limit> strictest(const fs::path &root, const std::string &controller,
                               std::optional<Limit> (*limitOf)(const fs::path &group)) {
  std::optional<Limit> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  // A line is "NUMBER:CONTROLLERS:PATH", and version 2 lists no controllers.
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    // In a container, the top of the tree is the container's own group.
    const fs::path top = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const std::optional<Limit> limit = limitOf(top / group))
        least = std::min(*limit, least.value_or(*limit));
      if (group.empty())
        break;
    }
  }
  return least;
}

} // namespace

std::optional<int> processorQuota(const fs::path &root) { return strictest(root, "cpu", quotaOf); }

int64_t availableMemory(const fs::path &root) {
  const std::optional<int64_t> kibibytes = readStatistic(root / "proc/meminfo", "MemAvailable:");
  const int64_t onMachine = kibibytes ? *kibibytes * kKiB : std::numeric_limits<int64_t>::max();
  return std::min(onMachine, strictest(root, "memory", memoryLeftIn).value_or(onMachine));
}

} // namespace mlac::cgroups
