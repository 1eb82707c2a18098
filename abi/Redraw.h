// Choosing a row's token again after its step, under a mask, penalties and a bias.
// Kernels in stored artifacts have these layouts compiled in, so a change here needs a new kArtifactVersion.
#pragma once

#include "abi/Spec.h"

namespace mlac {

/// What the bias and the penalties do to one token's logit.
struct LogitEdit {
  int token = 0;
  float bias = 0;
  float repetition = 1; ///< then divides a positive logit, and multiplies any other
  float penalty = 0;    ///< then comes off

  /// The result stays far from overflow, whatever the penalty.
  constexpr float applyTo(float logit) const {
    constexpr float kLargest = 1e30F;
    logit += bias;
    logit = (logit > 0 ? logit / repetition : logit * repetition) - penalty;
    return logit > kLargest ? kLargest : logit < -kLargest ? -kLargest : logit;
  }
};

/// One row to choose again. A launch gets a list of these, and their offsets count 32-bit words from its start.
struct RowToRedraw {
  static constexpr int kNoMask = 0;

  Draw draw;
  int row = 0, width = 0;       ///< the output row, and the logits in each
  int mask = kNoMask;           ///< bit `t % 32` of word `t / 32` allows token t. It allows at least one
  int firstEdit = 0, edits = 0; ///< each for another token. The kernel overwrites them
};

namespace specs {

/// A block takes a `RowToRedraw`. No program launches this kernel: the runtime does, after the steps that need it, with
/// the pointers in this order. It leaves the logits as they were.
struct RedrawSpec {
  static constexpr auto kName = "redraw", kHeader = "selection/redraw.cuh";
  Int lanes =
      1; ///< the logits in one load. They divide the width, which is no constant so that models share the kernel
  MLAC_FIELDS(lanes)

  template <template <class> class To> struct Pointers {
    To<float> logits = {};
    To<int> tokens = {};
    To<void> list = {};
    MLAC_FIELDS(logits, tokens, list)
  };
  static constexpr Int threads() { return kWarpLanes * kWarpLanes; }
};

} // namespace specs
} // namespace mlac
