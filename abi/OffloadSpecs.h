// The CUDA kernels for experts that lie in the host's memory.
#pragma once

#include "abi/HandOver.h"
#include "abi/LinearSpecs.h"

namespace mlac::specs {

/// One block puts the routing in the mailbox, and gives the host its turn.
struct StartSpec {
  static constexpr auto kName = "start", kHeader = "offload/hand_over.cuh";
  Int slots = 1;
  MLAC_FIELDS(slots)

  template <template <class> class To> struct Pointers {
    To<const int> slotExperts = {};
    To<int> hostExperts = {};
    To<HandOver> flags = {};
    MLAC_FIELDS(slotExperts, hostExperts, flags)
  };
  static constexpr Int threads() { return 256; }
};

/// One thread polls until the host's turn has ended. Past its patience it fails the hand-over, and frees the GPU.
struct WaitSpec {
  static constexpr auto kName = "wait", kHeader = "offload/hand_over.cuh";
  Int patienceMilliseconds = 0;
  MLAC_FIELDS(patienceMilliseconds)

  template <template <class> class To> struct Pointers {
    To<HandOver> flags = {};
    MLAC_FIELDS(flags)
  };
  static constexpr Int threads() { return kWarpLanes; }
};

/// Sums a token's slots in order, each from the device that had its expert. A thread takes a column.
struct CollectSpec {
  static constexpr auto kName = "collect", kHeader = "offload/hand_over.cuh";
  Int width = 1, slots = 1;
  RowLayout input = {}, reply = {}, output = {};
  Optional<RowLayout> residual = {};
  MLAC_FIELDS(width, slots, input, reply, output, residual)

  template <template <class> class To> struct Pointers {
    To<const void> input = {}, reply = {};
    To<const int> slotExperts = {}, places = {};
    To<const float> slotWeights = {};
    To<const void> residual = {};
    To<void> output = {};
    MLAC_FIELDS(input, reply, slotExperts, places, slotWeights, residual, output)
  };
  constexpr Pointers<Flag> unused() const { return {.residual = !residual.exists}; }
  static constexpr Int threads() { return 256; }
  constexpr Int rowBlocks() const { return ceilDiv(width, threads()); }
};

/// Turns a run of matrices from `strips` into `fragments`. A block takes a band. No program launches this kernel: the
/// runtime does, with the pointers in this order. Where `places` is not null, it skips the matrices that are held.
struct RepackSpec {
  static constexpr auto kName = "repack", kHeader = "offload/repack.cuh";
  WeightFormat weights = {};
  MLAC_FIELDS(weights)

  template <template <class> class To> struct Pointers {
    To<const void> strips = {};
    To<const int> places = {};
    To<void> fragments = {};
    MLAC_FIELDS(strips, places, fragments)
  };
  static constexpr Int threads() { return 512; }
};

} // namespace mlac::specs
