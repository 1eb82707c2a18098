#pragma once

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlac {

/// What became of the draft layer that a config counts. The module records it, so that it holds for a dump too.
struct DraftNote {
  static constexpr llvm::StringLiteral kLayerName = "checkpoint.draft_layer", kReasonName = "checkpoint.draft_left_out";

  std::string layer;           ///< such as "model.layers.61". Empty where the config counts none
  std::string whyLeftOut = {}; ///< empty where it is compiled

  static DraftNote of(mlir::ModuleOp module) {
    const auto read = [&](llvm::StringRef name) {
      const auto text = module->getAttrOfType<mlir::StringAttr>(name);
      return text ? text.str() : "";
    };
    return {read(kLayerName), read(kReasonName)};
  }

  void addTo(mlir::ModuleOp module) const {
    mlir::Builder builder(module);
    module->setAttr(kLayerName, builder.getStringAttr(layer));
    if (!whyLeftOut.empty())
      module->setAttr(kReasonName, builder.getStringAttr(whyLeftOut));
  }

  /// Whether a linear or a tensor of this name is a part of the layer.
  bool covers(llvm::StringRef name) const { return !layer.empty() && name.starts_with(layer + "."); }
};

} // namespace mlac
