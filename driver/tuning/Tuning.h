#pragma once

#include "driver/Arguments.h"
#include "driver/Observer.h"
#include "driver/tuning/TrialBuilder.h"

namespace mlac {

/// The tuning file of one compile: the one that --tuning names, or else the user's own for the architecture.
class Tuning {
public:
  /// Refuses a damaged file, and flags that cannot apply to `module`.
  Tuning(mlir::ModuleOp module, const CompileArguments &arguments);

  /// Times the variants of the module's kernels on the GPU, and adds the winners to the file.
  void tune(Backend &backend, const CompileObserver &observer, const FinishPasses &finishPasses);
  /// Lets the lowering follow the file.
  void apply();

  /// A line for the compile's summary. Empty where no file is in use.
  const std::string &summary() const { return line; }

private:
  void read();

  mlir::ModuleOp module;
  Path path; ///< empty for none
  TuningFile file;
  std::string line;
};

} // namespace mlac
