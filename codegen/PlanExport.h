#pragma once

#include "dialects/plan/Plan.h"
#include "runtime/artifact/Plan.h"

namespace mlac {

/// One function of the generated code: a kernel, or several that share a grid.
struct EntryPoint {
  struct Part {
    plan::KernelOp kernel;
    llvm::SmallVector<llvm::StringRef> pointers; ///< the names of its operands

    bool operator==(const Part &) const = default;
  };

  std::string name;
  llvm::SmallVector<Part, 1> parts;
};

struct ExportedPlan {
  Plan plan;                                    ///< a backend has yet to give its kernels their sizes and places
  std::vector<EntryPoint> entryPoints;          ///< one for each of the plan's kernels
  std::vector<EntryPoint> hostEntryPoints = {}; ///< the same for those of its offloaded experts
};

/// Turns the plan dialect into what the runtime executes.
ExportedPlan exportPlan(mlir::ModuleOp module);

} // namespace mlac
