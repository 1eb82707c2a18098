#pragma once

#include "dialects/plan/Plan.h"

#include "mlir/Pass/Pass.h"

namespace mlac {

#define GEN_PASS_DECL
#include "passes/Passes.h.inc"

/// The passes of a compile, in order.
llvm::SmallVector<std::unique_ptr<mlir::Pass>> createPipeline(model::OptionsAttr options);

/// The most ranks that `shard` can cut `module` for. Every smaller number works too.
int64_t mostRanksFor(mlir::ModuleOp module);

/// Makes each pass known by its name, for mlac-opt.
void registerPasses();

/// The names of the passes that have run on `module`.
llvm::SmallVector<llvm::StringRef> passesRunOn(mlir::ModuleOp module);

} // namespace mlac
