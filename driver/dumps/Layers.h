// Which of the model's layers an op belongs to. The IR has no op for a layer, so this follows from the checkpoint's
// names and the order of the ops, and holds for any op of either dialect.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace mlac {

/// A name up to its first number, such as "model.layers.3" of "model.layers.3.mlp.up_proj". Empty where it has none.
llvm::StringRef layerIn(llvm::StringRef name);

/// The linear, tensor or cache that the op stands for, or else the weight that it takes. May be empty.
llvm::StringRef checkpointNameOf(mlir::Operation *op);

/// Whether the op does no work in a step, and only gives another its weight or its pointer.
bool isPreparation(mlir::Operation *op);

/// The module's graphs, or the programs that they have become. A host's are left out, as parts of the others.
llvm::SmallVector<mlir::Operation *> programsOf(mlir::ModuleOp module);

class Layers {
public:
  explicit Layers(mlir::ModuleOp module);

  /// Empty for an op before or after the layers, and for one that holds others.
  llvm::StringRef of(mlir::Operation *op) const { return layers.lookup(op); }

private:
  void assign(mlir::Operation *program);

  llvm::DenseMap<mlir::Operation *, llvm::StringRef> layers;
};

} // namespace mlac
