#pragma once

#include "runtime/schedule/Job.h"

#include <span>

namespace mlac {

bool areFinite(std::span<const float> logits);

/// The log-softmax of one row of logits, at `token` and at its `topCount` largest.
Logprobs logprobsOf(std::span<const float> logits, int token, int topCount);

} // namespace mlac
