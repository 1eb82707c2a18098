// Building linears, and the shapes that each quantised kernel takes.
#pragma once

#include "dialects/model/Shapes.h"

#include <optional>
#include <string>

namespace mlac::model {

/// A linear taken apart, to be changed and built again.
struct Linear {
  Linear(mlir::ArrayAttr layers, mlir::Value input, mlir::Value weight);
  explicit Linear(AnyLinear op);

  /// The type that follows from the operands.
  Tensor outputType() const;
  AnyLinear build(mlir::OpBuilder &builder, mlir::Location location) const;

  llvm::StringRef opName = LinearOp::getOperationName();
  mlir::ArrayAttr layers;
  mlir::Value input, weight, routing, bias, norm, residual;
  mlir::FloatAttr epsilon, limit;
  bool gated = false, combined = false, precise = false;
  mlir::StringAttr reason;
  mlir::Type outputElement;
};

/// What a quantised kernel asks of a weight. A group over all of K always passes.
struct TileRule {
  int64_t rowMultiple, columnMultiple;

  /// The group sizes that it takes in the coding of `weight`.
  static llvm::ArrayRef<int64_t> groupsFor(Tensor weight);
  static bool takesGroupOf(Tensor weight) { return llvm::is_contained(groupsFor(weight), weight.group()); }
  /// The first part of the rule that `weight` breaks, such as "K = 10944 is not divisible by 128".
  std::optional<std::string> violation(Tensor weight) const;
};

const TileRule &marlinRule();
const TileRule &cpuTileRule();

} // namespace mlac::model
