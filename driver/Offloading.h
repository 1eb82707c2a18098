// Whether a model's routed experts go to the host's memory.
#pragma once

#include "dialects/model/Model.h"
#include "driver/Arguments.h"

namespace mlac {

/// Refuses to offload the experts of a model that has none.
void checkHasExperts(mlir::ModuleOp module, const CompileArguments &arguments);

/// Where the flags leave the choice, and the frontend's module fits this machine's GPU only with its experts offloaded:
/// changes its options, and returns why. Otherwise that is empty.
std::string offloadIfNeeded(mlir::ModuleOp module, const CompileArguments &arguments);

} // namespace mlac
