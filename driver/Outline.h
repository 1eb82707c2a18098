// A model at a glance, with its equal layers taken together.
#pragma once

#include "dialects/model/Model.h"

#include <map>

namespace mlac {

struct Outline {
  /// Layers with the same weights, kernels and caches.
  struct LayerKind {
    llvm::SmallVector<llvm::StringRef> layers;
    std::string numbers = {}; ///< such as "0, 3-60" or "2, 4, ..., 42"
    int64_t parameters = 0;   ///< of each
    std::map<model::KernelKind, int> linears = {};
  };
  /// The same linear of several layers, with the same shape, kernel and reason.
  struct LinearKind {
    std::string names; ///< such as "model.layers.{1-26}.mlp.gate"
    model::ChoiceOp choice;
    int64_t count = 0;
  };

  /// Takes a module that has been lowered.
  explicit Outline(mlir::ModuleOp module);

  int64_t parameters = 0;       ///< of all ranks together, without a draft layer
  int64_t activeParameters = 0; ///< without the experts that a token leaves out
  std::vector<LayerKind> layers;
  std::vector<LinearKind> linears;
};

/// "15.7 billion".
std::string formatParameters(int64_t count);

} // namespace mlac
