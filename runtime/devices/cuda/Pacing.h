// Keeps the overlapping kernels of a small step spread evenly over Hopper's SMs.
//
// Blocks of an early launch go wherever there is room, so some SMs would get two of a kernel and others none, and the
// step would wait for those. So every launch has a block for each SM, idle if need be, and a block takes over a third
// of the SM's shared memory. An SM then holds one block of the running kernel and one of the next, and each block that
// ends makes room for exactly one. But a launch that comes late finds both places free, and an SM that has once taken
// two blocks of one kernel keeps doing so. Every other launch therefore takes over half, and cannot double up. So
// does a long one that may be late, because the one before it is short or leaves some SMs idle. A launch with more
// blocks than SMs is meant to double up, and takes only what it needs.
#pragma once

#include "support/Units.h"

#include <algorithm>
#include <span>
#include <vector>

namespace mlac::cuda {

/// Up to here, a step is mostly small kernels with a block for each SM.
constexpr int kMostPacedTokens = 4;

/// An SM has 228 KiB, of which it keeps 1 for each block.
constexpr unsigned kOverAThird = 80 * kKiB, kOverHalf = 114 * kKiB;

/// An SM reads little faster than its share of the bandwidth, so two blocks of such a kernel take twice as long.
constexpr int64_t kLongBytes = 20 * kMiB;

struct PacedLaunch {
  unsigned sharedBytes = 0; ///< that it needs
  int blocks = 0;
  int64_t weightBytes = 0;
};

/// The shared memory to launch each kernel with.
inline std::vector<unsigned> paceSharedBytes(std::span<const PacedLaunch> launches, int processors) {
  std::vector<unsigned> needed;
  for (bool mayBeLate = true; const PacedLaunch &launch : launches) {
    const bool isLong = launch.weightBytes >= kLongBytes;
    const bool mustNotDouble = isLong && mayBeLate && launch.blocks <= processors;
    needed.push_back(std::max(launch.sharedBytes, mustNotDouble ? kOverHalf : 0));
    mayBeLate = !isLong || launch.blocks != processors;
  }
  std::vector<unsigned> paced(needed.size());
  for (size_t i = 0; i < needed.size(); ++i) {
    const bool hasLargeNeighbour =
        (i > 0 && paced[i - 1] >= kOverHalf) || (i + 1 < needed.size() && needed[i + 1] >= kOverHalf);
    const bool fillsSms = launches[i].blocks > processors;
    paced[i] = std::max(needed[i], fillsSms ? 0 : hasLargeNeighbour ? kOverAThird : kOverHalf);
  }
  return paced;
}

} // namespace mlac::cuda
