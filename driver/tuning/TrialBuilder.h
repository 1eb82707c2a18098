#pragma once

#include "codegen/ArtifactWriter.h"
#include "codegen/Backend.h"
#include "driver/tuning/Search.h"

#include "mlir/IR/OwningOpRef.h"

namespace mlac {

/// Runs the rest of the passes on a module.
using FinishPasses = std::function<void(mlir::ModuleOp)>;

/// Compiles and runs the trials of a shortened model with random weights. Every variant takes the same packed weights,
/// so they are written once, to a temporary artifact.
class TrialBuilder {
public:
  TrialBuilder(mlir::ModuleOp model, Backend &backend, FinishPasses finishPasses, Progress progress);
  TrialBuilder(const TrialBuilder &) = delete;
  TrialBuilder &operator=(const TrialBuilder &) = delete;
  ~TrialBuilder();

  Trial run(size_t number, const Variants &pinned);

private:
  mlir::OwningOpRef<mlir::ModuleOp> shortened;
  Backend &backend;
  FinishPasses finishPasses;
  Progress progress;
  Path folder;
  std::unique_ptr<ArtifactWriter> writer; ///< never committed
  bool hasWeights = false;
};

} // namespace mlac
