// Keeps the overlapping kernels of one token spread evenly over Hopper's SMs.
//
// Blocks of an early launch go wherever there is room, so some SMs would get two of a kernel and others none, and the
// step would wait for those. So every launch has a block for each SM, idle if need be, and a block takes over a third
// of the SM's shared memory. An SM then holds one block of the running kernel and one of the next, and each block that
// ends makes room for exactly one. But a launch that comes late finds both places free, and an SM that has once taken
// two blocks of one kernel keeps doing so. Every other launch therefore takes over half, and cannot double up.
#pragma once

#include "support/Units.h"

#include <algorithm>
#include <span>
#include <vector>

namespace mlac::cuda {

/// An SM has 228 KiB, of which it keeps 1 for each block.
constexpr unsigned kOverAThird = 80 * kKiB, kOverHalf = 114 * kKiB;

/// The shared memory to launch each kernel with, given what each needs.
inline std::vector<unsigned> paceSharedBytes(std::span<const unsigned> needed) {
  std::vector<unsigned> paced(needed.size());
  for (size_t i = 0; i < needed.size(); ++i) {
    const bool hasLargeNeighbour =
        (i > 0 && paced[i - 1] >= kOverHalf) || (i + 1 < needed.size() && needed[i + 1] >= kOverHalf);
    paced[i] = std::max(needed[i], hasLargeNeighbour ? kOverAThird : kOverHalf);
  }
  return paced;
}

} // namespace mlac::cuda
