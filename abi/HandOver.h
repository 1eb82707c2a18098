// What a GPU and its host share where the routed experts are offloaded.
// Kernels in stored artifacts have this compiled in, so a change here needs a new kArtifactVersion.
#pragma once

namespace mlac {

/// The start of the mailbox, which is pinned memory. The devices take turns, so one word serves every layer:
///
///     GPU    write the input | start | shared and held experts | wait ......... | collect
///     host   poll ................... | the missing experts .................. | poll
///     isHostsTurn            0 -> 1                                        1 -> 0
struct HandOver {
  int isHostsTurn;
  int hasFailed; ///< either device may set it, and from then on neither waits
};

/// Where the mailbox has the expert of each token's slots, as ints.
constexpr int kMailboxRoutingOffset = 256;

/// A table of places gives each expert's matrix in the GPU's pool, or this.
constexpr int kNotHeld = 1 << 30;

} // namespace mlac
