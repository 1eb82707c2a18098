// From a lowered module to the files of an artifact, for a model's compile and for tuning's trials alike.
#pragma once

#include "codegen/ArtifactWriter.h"
#include "codegen/Backend.h"
#include "codegen/weights/Folding.h"

namespace mlac {

/// Generates the kernels, which completes the plan, and adds both.
std::vector<KernelUsage> addProgram(ArtifactWriter &writer, mlir::ModuleOp lowered, ExportedPlan &exported,
                                    Backend &backend, const DumpSink &dump, const Progress &progress);

/// Adds each rank's packed weights, after `addProgram`.
void addWeights(ArtifactWriter &writer, mlir::ModuleOp lowered, const Plan &plan, const WeightSource &source,
                const Progress &progress);

} // namespace mlac
