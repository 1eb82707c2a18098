// What the passes' own files share.
#pragma once

#include "passes/Passes.h"

#include "mlir/IR/PatternMatch.h"

namespace mlac {

void recordPass(mlir::ModuleOp module, llvm::StringRef name);

/// Adds to a generated base class that the module remembers the pass, so that a dump compiles on from there.
template <class Generated> struct RecordedPass : Generated {
  virtual mlir::LogicalResult transform(mlir::ModuleOp module) = 0;

  void runOnOperation() final {
    if (mlir::failed(transform(this->getOperation())))
      return this->signalPassFailure();
    recordPass(this->getOperation(), this->getArgument());
  }
};

/// Applies the patterns inside `root` until none matches, and drops the ops that are left unused.
mlir::LogicalResult rewriteGreedily(mlir::Operation *root, mlir::RewritePatternSet patterns);

/// Whether `op` has no more than `operands` operands, and no attribute but those of `known`. A rewrite that builds
/// another op in its place asks this, so that it drops nothing that was added to the dialect after it was written.
bool hasOnly(mlir::Operation *op, unsigned operands, llvm::ArrayRef<mlir::StringAttr> known);

/// Whether the linear is its product and no more.
bool isBareProduct(model::LinearOp op);

/// The op that defines `value`, if it is an `Op` and nothing else uses the value.
template <class Op> Op soleProducer(mlir::Value value) {
  return value.hasOneUse() ? value.getDefiningOp<Op>() : nullptr;
}

} // namespace mlac
