#pragma once

#include "codegen/Progress.h"
#include "codegen/weights/Folding.h"
#include "dialects/plan/Plan.h"
#include "runtime/support/File.h"

namespace mlac {

/// Packs each `plan.weight` of `module` to its offset in `file`, in small pieces on all threads.
void writeWeights(mlir::ModuleOp module, const WeightSource &source, const File &file, const Progress &progress);

} // namespace mlac
