// How the Hopper kernel for linears divides its work. Every choice here follows from shapes alone; tuning may overrule
// it.
#pragma once

#include "passes/lowering/CudaTiles.h"

namespace mlac::cuda {

/// A linear for several tokens, as far as its tile depends on it.
struct ProductShape {
  model::Tensor weight;
  model::RoutingType routing; ///< null but for experts
  int64_t maxRows;
  bool takesBytes = false; ///< its input is FP8, which only the Hopper kernel takes

  int64_t matrixRows() const { return rowsPerMatrix(routing, maxRows); }
};

constexpr int64_t kMaxSplits = 16;

/// Whether FP8 tensor cores can take the weight as it is.
bool canTakeBytes(model::Tensor weight);

/// The tiles that may suit a product, the likeliest first.
std::vector<HopperTile> hopperCandidates(const ProductShape &product, const Architecture &gpu);
/// Whether the first of those is likely to beat the portable kernel.
bool suitsHopperKernel(const ProductShape &product);
/// The tile with its stages. Nothing where three do not fit, nor its registers, or where K cannot be split so.
std::optional<HopperTile> fitHopperTile(const ProductShape &product, HopperTile tile, const Architecture &gpu);

} // namespace mlac::cuda
