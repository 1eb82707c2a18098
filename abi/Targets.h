// The GPU architectures that mlac compiles for, and what sets each apart.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace mlac::cuda {

struct Architecture {
  std::string_view name;
  int capability; ///< 10 * major + minor
  /// The tensor cores' operations for an SM in one clock, on 16 bits with sums in 32, by the data sheets.
  int operationsPerClock;
  /// What a block may take. Some GPUs have more, but their kernels are the portable ones, which must fit consumer
  /// cards.
  int64_t sharedBytes = int64_t{99} * 1024;
  bool hasDependentLaunch = false;
  /// Its kernels use wgmma, which later GPUs dropped. They are compiled for the name with an "a", and run on no other.
  bool hasWgmma = false;

  constexpr bool runsOn(int gpuCapability) const {
    return hasWgmma ? gpuCapability == capability : gpuCapability >= capability;
  }
};

/// From the oldest that has bf16 tensor cores and asynchronous copies.
inline constexpr std::array<Architecture, 10> kArchitectures = {{
    {.name = "sm_80", .capability = 80, .operationsPerClock = 2048},
    {.name = "sm_86", .capability = 86, .operationsPerClock = 1024},
    {.name = "sm_87", .capability = 87, .operationsPerClock = 1024},
    {.name = "sm_89", .capability = 89, .operationsPerClock = 1024},
    {.name = "sm_90",
     .capability = 90,
     .operationsPerClock = 4096,
     .sharedBytes = int64_t{227} * 1024,
     .hasDependentLaunch = true,
     .hasWgmma = true},
    {.name = "sm_100", .capability = 100, .operationsPerClock = 8192, .hasDependentLaunch = true},
    {.name = "sm_103", .capability = 103, .operationsPerClock = 8192, .hasDependentLaunch = true},
    {.name = "sm_110", .capability = 110, .operationsPerClock = 8192, .hasDependentLaunch = true},
    {.name = "sm_120", .capability = 120, .operationsPerClock = 1024, .hasDependentLaunch = true},
    {.name = "sm_121", .capability = 121, .operationsPerClock = 1024, .hasDependentLaunch = true},
}};
inline constexpr const Architecture &kOldestArchitecture = kArchitectures.front();

/// Null for any other name, such as a CPU's.
constexpr const Architecture *architectureNamed(std::string_view name) {
  const auto *found = std::ranges::find(kArchitectures, name, &Architecture::name);
  return found == kArchitectures.end() ? nullptr : found;
}

/// The latest whose kernels run on such a GPU, or else the oldest.
constexpr const Architecture &architectureFor(int gpuCapability) {
  return *std::find_if(kArchitectures.rbegin(), kArchitectures.rend() - 1,
                       [&](const Architecture &each) { return each.runsOn(gpuCapability); });
}

} // namespace mlac::cuda
