#pragma once

#include <cstdint>

namespace mlac {

/// Where offloaded experts have run, in all steps that did not stream them.
struct ExpertTraffic {
  int64_t hits = 0, misses = 0; ///< a token's picks that the GPU held, and those that the host computed
  int64_t swaps = 0;            ///< experts that took another's place on the GPU
  int64_t hostBytes = 0;        ///< of the weights that the host has read
  double hostSeconds = 0;       ///< that it has taken for them

  ExpertTraffic since(const ExpertTraffic &start) const {
    return {hits - start.hits, misses - start.misses, swaps - start.swaps, hostBytes - start.hostBytes,
            hostSeconds - start.hostSeconds};
  }
};

} // namespace mlac
