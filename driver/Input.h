#pragma once

#include "dialects/model/Model.h"
#include "driver/Arguments.h"
#include "driver/Observer.h"
#include "frontends/checkpoint/WeightReader.h"

#include "mlir/IR/OwningOpRef.h"

namespace mlac {

struct Input {
  mlir::OwningOpRef<mlir::ModuleOp> module; ///< verified, and with its options
  std::optional<WeightReader> weights;      ///< checked against the module; none for a config alone
};

/// Gets a model as its small files describe it, with arguments that name their folder. It may refuse the compile.
using Rehearsal = llvm::function_ref<void(mlir::ModuleOp, const CompileArguments &)>;

/// If MODEL names a model on the hub, fetches it, and makes the arguments name its files instead. `rehearse` runs
/// before any weights are downloaded.
void fetchModel(mlir::MLIRContext &context, CompileArguments &arguments, const CompileObserver &observer,
                Rehearsal rehearse);

/// Reads MODEL, whichever kind it is, and finds its weights.
Input readInput(mlir::MLIRContext &context, const CompileArguments &arguments);

} // namespace mlac
