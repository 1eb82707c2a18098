// Where a dimension is cut among the ranks.
#pragma once

#include "dialects/model/Shapes.h"

namespace mlac::sharding {

/// A run of a dimension for each rank. With `sections`, the dimension is that many equal ones, each cut alike.
struct Cut {
  llvm::SmallVector<int64_t> firsts, sizes;
  int64_t sections = 1;

  /// The length that every rank's part is filled up to.
  int64_t partSize() const { return sections * *llvm::max_element(sizes); }
  /// The same cut, where each entry stands for `factor` of them.
  Cut times(int64_t factor) const;
  /// The reverse. Nothing where a run would not be whole.
  std::optional<Cut> over(int64_t factor) const;

  bool operator==(const Cut &) const = default;
};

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

/// The cached heads that a cut from `cutHeads` needs, where each serves `groupHeads`. Ranks may share one.
Cut cachedHeadsFor(const Cut &heads, int64_t groupHeads);

} // namespace mlac::sharding
