// Computing a rank's part of a value, from the parts of the values and weights behind it.
#pragma once

#include "passes/model/sharding/Cuts.h"

namespace mlac::sharding {

using model::Part;

/// Adds ops beside those of the whole graph, which stay as they are.
class PartBuilder {
public:
  /// The op that keeps a rank from computing `part` of `value` without the other ranks' parts. Null if there is none.
  static mlir::Operation *obstacleTo(mlir::Value value, const Part &part);
  mlir::Value build(mlir::Value value, const Part &part);

private:
  llvm::DenseMap<mlir::Value, llvm::SmallVector<std::pair<Part, mlir::Value>, 1>> built;
};

} // namespace mlac::sharding
