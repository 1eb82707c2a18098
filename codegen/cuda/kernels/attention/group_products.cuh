// Hopper only. What the attention kernels that use wgmma share.
#pragma once

#include "attention/softmax.cuh"
#include "pipeline.cuh"

namespace mlac {

/// The softmax's weights for a page of keys, as A operands.
using PageWeights = unsigned[kPageTokens / 16][4];

/// Adds the weighted values of a page, whose columns start in the panel `first`.
template <int kCount> MLAC_DEVICE void addValues(float (&sums)[kCount], PageWeights &weights, const Panel &first) {
  for (unsigned (&operand)[4] : weights)
    ptx::pin(operand);
  ptx::pin(sums);
  const unsigned long long values = ptx::describeLines(first, sizeof(Panel));
  ptx::beginGroupMma();
#pragma unroll
  for (int i = 0; i < kPageTokens / 16; ++i) // 16 keys are 128 pieces
    ptx::groupMma<BFloat16, /*kTransposed=*/true>(sums, weights[i], values + 128 * i);
  ptx::commitGroupMma();
  ptx::awaitGroupMma<0>();
  ptx::pin(sums);
}

} // namespace mlac
