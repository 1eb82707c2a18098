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
  std::string whyOffloaded = {};            ///< where no flag has asked for that
};

/// Gets a model as its small files describe it, with arguments that name their folder. It may refuse the compile.
using Rehearsal = llvm::function_ref<void(mlir::ModuleOp, const CompileArguments &)>;

/// What to call the model, before a name on the hub has become a path.
std::string modelNameOf(const CompileArguments &arguments);

/// Reads MODEL, whichever kind it is, and finds its weights. What is on the hub is fetched, and the arguments then name
/// its files instead. `rehearse` runs before any weights are downloaded.
Input readInput(mlir::MLIRContext &context, CompileArguments &arguments, const CompileObserver &observer,
                Rehearsal rehearse);

} // namespace mlac
