#pragma once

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
  TrialBuilder(mlir::ModuleOp model, Backend &backend, FinishPasses finishPasses);
  TrialBuilder(const TrialBuilder &) = delete;
  TrialBuilder &operator=(const TrialBuilder &) = delete;
  ~TrialBuilder();

  Trial run(size_t number, const Variants &pinned);

private:
  void add(const std::string &name, std::string_view bytes);
  void packWeights(mlir::ModuleOp lowered, int64_t bytes);

  mlir::OwningOpRef<mlir::ModuleOp> shortened;
  Backend &backend;
  FinishPasses finishPasses;
  Path folder;
  Manifest manifest;
};

} // namespace mlac
