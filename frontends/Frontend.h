// From a user's files to the model dialect.
#pragma once

#include "dialects/model/Model.h"
#include "frontends/checkpoint/WeightReader.h"
#include "frontends/config/Quantisation.h"

#include "mlir/IR/OwningOpRef.h"

namespace mlac {

/// Marks a module whose checkpoint was made for activations that are rounded to FP8 as they come.
constexpr llvm::StringLiteral kFp8ActivationsName = "checkpoint.fp8_activations";

/// A config, and the folder that it describes.
class ModelFiles {
public:
  /// `path` is a checkpoint folder, or a config file of any name.
  explicit ModelFiles(const Path &path);
  /// `home` is empty for a lone config.
  ModelFiles(Config settings, Path home);

  /// Nothing where `weightsFolder` holds no weights.
  std::optional<WeightReader> openWeights(const Path &weightsFolder) const;
  /// `weights`, where there are any, decide each layer's format.
  mlir::OwningOpRef<mlir::ModuleOp> import(mlir::MLIRContext &context, const WeightReader *weights) const;
  /// For weights that are still to be downloaded. `index` has their names, where those are known.
  mlir::OwningOpRef<mlir::ModuleOp> importAhead(mlir::MLIRContext &context, const TensorStore *index) const;
  /// The same model, as if its config counted no draft layer.
  ModelFiles withoutDraft() const;
  int64_t vocabulary() const { return textConfig.size("vocab_size"); }

private:
  mlir::OwningOpRef<mlir::ModuleOp> import(mlir::MLIRContext &context, const WeightReader *weights,
                                           std::function<bool(const std::string &weightName)> isStored) const;
  /// Those of the config. The driver adds those of the text files.
  std::vector<int> endTokens() const;

  Path folder; ///< empty for a lone config
  Config config;
  const class Family &family;
  Config textConfig;
  Quantisation quantisation;
};

/// The weights in `folder`, for a module that was read from a dump. Nothing where it holds none.
std::optional<WeightReader> openWeightsForDump(const Path &folder);

/// The names of the tensors that `folder` will hold. Null where it has no index.
std::unique_ptr<TensorStore> openIndex(const Path &folder);

/// Refuses an adapter in `folder`, which transformers would apply, unless the module spares its tensors. Once a folder
/// has its weights, an adapter's config alone is only left over from a merge.
void refuseAdapter(mlir::ModuleOp module, const Path &folder, bool hasWeights);

} // namespace mlac
