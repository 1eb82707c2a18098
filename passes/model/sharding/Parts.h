// Computing a rank's part of a value, from the parts of the values and weights behind it.
#pragma once

#include "passes/model/sharding/Cuts.h"

namespace mlac::sharding {

/// One dimension of an activation, a history or a weight, and how it is cut.
struct Part {
  enum class Along : uint8_t { Width, Heads, Rows, Columns };

  Along along;
  Cut cut;

  bool operator==(const Part &) const = default;
};

/// Adds ops beside those of the whole graph, which stay as they are.
class PartBuilder {
public:
  /// Whether a rank can compute `part` of `value` without the other ranks' parts of anything.
  static bool canBuild(mlir::Value value, const Part &part);
  mlir::Value build(mlir::Value value, const Part &part);

private:
  llvm::DenseMap<mlir::Value, llvm::SmallVector<std::pair<Part, mlir::Value>, 1>> built;
};

} // namespace mlac::sharding
