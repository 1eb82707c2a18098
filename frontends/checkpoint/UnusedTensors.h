// A tensor that the model leaves out means that the config is another model's, and the results would be wrong.
#pragma once

#include "frontends/checkpoint/TensorStore.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlac {

/// Lets the tensors that match `glob` go unused. The module records that, so that it holds for a dump too.
void spareTensors(mlir::ModuleOp module, llvm::StringRef glob);

/// Whether the module lets this tensor go unused.
bool sparesTensor(mlir::ModuleOp module, const std::string &name);

/// Refuses a tensor that the module neither declares nor spares, unless it cannot change a result.
void refuseUnusedTensors(mlir::ModuleOp module, const TensorStore &store);

/// Refuses an index that has no tensor for a declared weight.
void refuseMissingTensors(mlir::ModuleOp module, const TensorStore &index);

} // namespace mlac
