#include "support/Cgroups.h"

#include "test/unit/TemporaryFolder.h"

#include <gtest/gtest.h>

#include <limits>
#include <map>

namespace mlac::cgroups {
namespace {

template <class Limit>
Limit readFrom(Limit (*read)(const Path &root), const std::map<std::string, std::string> &files) {
  const TemporaryFolder root;
  for (const auto &[name, text] : files) {
    std::filesystem::create_directories((root / name.c_str()).parent_path());
    writeFile(root / name.c_str(), text);
  }
  return read(root / "");
}

TEST(ProcessorQuota, IsTheLeastOfAGroupAndThoseAboveIt) {
  EXPECT_EQ(readFrom(processorQuota, {{"proc/self/cgroup", "0::/a/b/c\n"},
                                      {"sys/fs/cgroup/a/cpu.max", "350000 100000\n"},
                                      {"sys/fs/cgroup/a/b/cpu.max", "600000 100000\n"},
                                      {"sys/fs/cgroup/a/b/c/cpu.max", "max 100000\n"}}),
            4);
}

TEST(ProcessorQuota, IsFoundInAContainerUnderVersionOne) {
  EXPECT_EQ(readFrom(processorQuota, {{"proc/self/cgroup", "4:cpuset:/\n3:cpu,cpuacct:/docker/1f\n"},
                                      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n"},
                                      {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            2);
}

TEST(ProcessorQuota, MayBeAbsent) {
  EXPECT_EQ(readFrom(processorQuota, {}), std::nullopt);
  EXPECT_EQ(readFrom(processorQuota, {{"proc/self/cgroup", "1:cpu:/\n"},
                                      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                                      {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            std::nullopt);
}

TEST(AvailableMemory, IsTheLeastThatAGroupOrOneAboveItHasLeft) {
  EXPECT_EQ(readFrom(availableMemory, {{"proc/meminfo", "MemAvailable: 100 kB\n"},
                                       {"proc/self/cgroup", "0::/a/b/c\n"},
                                       {"sys/fs/cgroup/a/memory.max", "9000\n"},
                                       {"sys/fs/cgroup/a/memory.stat", "file 500\nanon 7000\n"},
                                       {"sys/fs/cgroup/a/b/memory.max", "5000\n"},
                                       {"sys/fs/cgroup/a/b/memory.stat", "anon 1000\n"},
                                       {"sys/fs/cgroup/a/b/c/memory.max", "max\n"}}),
            2000);
}

TEST(AvailableMemory, IsFoundInAContainerUnderVersionOne) {
  EXPECT_EQ(readFrom(availableMemory, {{"proc/self/cgroup", "4:cpu:/\n3:memory:/docker/1f\n"},
                                       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"},
                                       {"sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 1000\n"}}),
            4000);
}

TEST(AvailableMemory, IsNeverNegative) {
  EXPECT_EQ(readFrom(availableMemory, {{"proc/self/cgroup", "0::/\n"},
                                       {"sys/fs/cgroup/memory.max", "5000\n"},
                                       {"sys/fs/cgroup/memory.stat", "anon 6000\n"}}),
            0);
}

TEST(AvailableMemory, IsTheMachinesWithoutALimit) {
  EXPECT_EQ(readFrom(availableMemory, {{"proc/meminfo", "MemTotal: 9 kB\nMemAvailable: 3 kB\n"},
                                       {"proc/self/cgroup", "1:memory:/\n"},
                                       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"}}),
            3072);
  EXPECT_EQ(readFrom(availableMemory, {}), std::numeric_limits<int64_t>::max());
}

} // namespace
} // namespace mlac::cgroups
