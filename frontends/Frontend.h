// From a user's files to the model dialect.
#pragma once

#include "dialects/model/Model.h"
#include "frontends/Quantisation.h"
#include "frontends/checkpoint/WeightReader.h"

#include "mlir/IR/OwningOpRef.h"

namespace mlac {

/// A config, and the folder that it describes.
class ModelFiles {
public:
  /// `path` is a checkpoint folder, or a config file of any name.
  explicit ModelFiles(const Path &path);

  /// Nothing where `weightsFolder` holds no weights.
  std::optional<WeightReader> openWeights(const Path &weightsFolder) const;
  /// `weights`, where there are any, decide each layer's format.
  mlir::OwningOpRef<mlir::ModuleOp> import(mlir::MLIRContext &context, const WeightReader *weights) const;

private:
  std::vector<int> endTokens() const;

  Path folder; ///< empty for a lone config
  Config config;
  const class Family &family;
  Config textConfig;
  Quantisation quantisation;
};

/// The weights in `folder`, for a module that was read from a dump. Nothing where it holds none.
std::optional<WeightReader> openWeightsForDump(const Path &folder);

} // namespace mlac
