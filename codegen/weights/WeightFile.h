#pragma once

#include "codegen/Progress.h"
#include "codegen/weights/Folding.h"
#include "dialects/plan/Plan.h"
#include "support/File.h"

namespace mlac {

/// Packs each `plan.weight` of `module`, or of its host, to its offset in each rank's file, in small pieces on all
/// threads. The checkpoint is read once, however many ranks there are.
void writeWeights(mlir::ModuleOp module, bool ofHost, const WeightSource &source, std::span<const File *const> files,
                  const Progress &progress);

} // namespace mlac
