// Any form of model.attention. The spec's tile picks the kernel, and tasks.cuh gives it its work.
#pragma once

#include "attention/hopper_attention.cuh"
#include "attention/hopper_latent_attention.cuh"
#include "attention/mma_attention.cuh"

namespace mlac {

template <const auto &S>
using Attention = Pick<!S.tile.usesWgmma, MmaAttention<S>,
                       Pick<S.tile.columnWarps == 1, HopperAttention<S>, HopperLatentAttention<S>>>;

} // namespace mlac
