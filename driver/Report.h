#pragma once

#include "codegen/Backend.h"
#include "codegen/weights/Rounding.h"
#include "driver/Fitting.h"

#include <iosfwd>

namespace mlac {

/// What a compile decided, and what the result needs on its largest rank.
struct Report {
  std::string name; ///< the model's
  mlir::ModuleOp module;
  Plan plan; ///< without its draft
  const DraftEntry &draft;
  llvm::ArrayRef<KernelUsage> kernels;
  const std::map<std::string, RoundingError> &rounding; ///< of the weights that --quantize has rounded
  std::optional<int64_t> cacheBytes;                    ///< from --cache-memory
  std::optional<Fit> fit;                               ///< from --gpu-memory
  std::string whyOffloaded;                             ///< where no flag has asked for that

  std::string json() const;
  void summarise(std::ostream &out) const;
};

} // namespace mlac
