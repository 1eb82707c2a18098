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

/// If MODEL names a model on the hub, fetches it, and makes the arguments name its files instead.
void fetchModel(mlir::MLIRContext &context, CompileArguments &arguments, const CompileObserver &observer);

/// Reads MODEL, whichever kind it is, and finds its weights.
Input readInput(mlir::MLIRContext &context, const CompileArguments &arguments);

} // namespace mlac
