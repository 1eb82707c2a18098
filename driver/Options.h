// From flags to the options that a module records.
#pragma once

#include "dialects/model/Model.h"
#include "driver/Arguments.h"

namespace mlac {

/// What the flags leave open follows from the machine.
model::OptionsAttr chooseOptions(mlir::MLIRContext &context, const CompileArguments &arguments);

/// Refuses a flag that contradicts the options of a dump.
void checkAgainstDump(const CompileArguments &arguments, model::OptionsAttr recorded);

/// Of the CPU that would run offloaded experts.
llvm::StringRef hostArchitecture(const CompileArguments &arguments);

} // namespace mlac
