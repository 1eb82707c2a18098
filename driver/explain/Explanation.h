// A compile as one web page. The page's own files, in page/, draw it from the data that this gathers.
#pragma once

#include "driver/Arguments.h"
#include "driver/Observer.h"
#include "driver/explain/LayerViews.h"
#include "runtime/profile/Trace.h"

namespace mlac {

struct ExportedPlan;

class Explanation {
public:
  /// Reads the trace of --profile, if there is one.
  explicit Explanation(const CompileArguments &arguments);

  /// Takes the module as it was read, and then after each pass.
  void addStage(llvm::StringRef name, llvm::StringRef summary, mlir::ModuleOp module);

  /// Refuses a trace that is not of this plan.
  std::string page(const std::string &modelName, mlir::ModuleOp lowered, const ExportedPlan &exported,
                   const CompileObserver &observer) const;

private:
  const CompileArguments &arguments;
  std::optional<Trace> trace;
  std::vector<Stage> stages;
};

} // namespace mlac
