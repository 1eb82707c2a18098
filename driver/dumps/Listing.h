// A module as text for people.
#pragma once

#include "driver/dumps/Layers.h"

#include "mlir/IR/AsmState.h"

namespace mlac {

/// Gives each op of a graph or a program a NameLoc, such as "layers_3_mlp_up_proj" or "layers_3_rope_2", which
/// `printNameLocAsPrefix` turns into its value's name. Equal names are counted within their layer, so a change in one
/// layer renames nothing in another.
void nameValues(mlir::ModuleOp module, const Layers &layers);

/// The part of a module that is wanted. An empty field wants all.
struct Excerpt {
  std::string layer;   ///< its name or its number
  std::string program; ///< a graph that is not yet split stands for each program
};

/// Names the module's values and prints it. The module must stay as it is while this exists.
class Listing {
public:
  explicit Listing(mlir::ModuleOp module);
  Listing(const Listing &) = delete;
  Listing &operator=(const Listing &) = delete;

  const Layers &layers() const { return layerMap; }
  /// Without its indentation, and without the ops that it holds.
  llvm::StringRef lineOf(mlir::Operation *op) const { return indentedLineOf(op).ltrim(); }
  /// The lines of those ops and of the declarations that they use. Refuses a layer or a program that is not there.
  std::string text(const Excerpt &wanted) const;

private:
  llvm::StringRef indentedLineOf(mlir::Operation *op) const { return lines[places.lookup(op).first - 1]; }
  void append(mlir::Operation *op, const llvm::DenseSet<mlir::Operation *> &kept, std::string &to) const;

  mlir::ModuleOp module;
  Layers layerMap;
  std::string whole;
  llvm::SmallVector<llvm::StringRef, 0> lines;
  mlir::AsmState::LocationMap places;
};

} // namespace mlac
