// A rank's part of a value, in which the ops' sharding rules are stated.
#pragma once

#include "mlir/IR/Value.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>

namespace mlac::model {

/// A run of a dimension for each rank. With `sections`, the dimension is that many equal ones, each cut alike.
struct Cut {
  llvm::SmallVector<int64_t> firsts, sizes;
  int64_t sections = 1;

  /// The length that every rank's part is filled up to.
  int64_t partSize() const { return sections * *llvm::max_element(sizes); }

  /// The same cut, where each entry stands for `factor` of them.
  Cut times(int64_t factor) const {
    Cut wider = *this;
    for (int64_t &number : llvm::concat<int64_t>(wider.firsts, wider.sizes))
      number *= factor;
    return wider;
  }

  /// The reverse. Nothing where a run would not be whole.
  std::optional<Cut> over(int64_t factor) const {
    Cut narrower = *this;
    for (int64_t &number : llvm::concat<int64_t>(narrower.firsts, narrower.sizes))
      number /= factor;
    return narrower.times(factor) == *this ? std::optional(narrower) : std::nullopt;
  }

  bool operator==(const Cut &) const = default;
};

/// One dimension of an activation, a history or a weight, and how it is cut. A weight's heads are its matrices.
struct Part {
  enum class Along : uint8_t { Width, Heads, Rows, Columns };

  Along along;
  Cut cut;

  bool operator==(const Part &) const = default;
};

/// The operands of which an op needs only a part. It takes the others whole.
using Needs = llvm::SmallVector<std::pair<mlir::OpOperand *, Part>, 2>;

} // namespace mlac::model
