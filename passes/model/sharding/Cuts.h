// Where a dimension is cut among the ranks.
#pragma once

#include "dialects/model/Shapes.h"

namespace mlac::sharding {

using model::Cut;

/// What the runs of a cut should be multiples of: the best first, and last the least that they may be.
using Units = llvm::SmallVector<int64_t>;

/// For a cut along the K of `weight`, or along its N. The first units keep it on the target's fast kernel.
Units columnUnits(model::Tensor weight, model::OptionsAttr options);
Units rowUnits(model::Tensor weight, model::OptionsAttr options);

/// Deals `length` out evenly, in the first of `units` that leaves no rank empty. There must be one.
/// So 1408 on two ranks, in units of 128, is 768 + 640.
Cut cutEvenly(int64_t length, llvm::ArrayRef<int64_t> units, int64_t ranks);

/// Cuts the query heads so that a rank has whole groups of those that share a cached head, or a part of one group.
/// `units` are those of the linear that takes the heads' results, each of `width`.
Cut cutHeads(int64_t heads, int64_t cachedHeads, int64_t width, llvm::ArrayRef<int64_t> units, int64_t ranks);

} // namespace mlac::sharding
