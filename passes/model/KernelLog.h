#pragma once

#include "dialects/model/Shapes.h"

#include "llvm/ADT/StringSet.h"

namespace mlac {

/// Keeps a module's `model.choice` ops: one for each linear of the checkpoint, next to its weight.
class KernelLog {
public:
  explicit KernelLog(mlir::ModuleOp module);

  /// The first choice for a layer stands.
  void record(model::AnyLinear linear, model::KernelKind kernel, const llvm::Twine &reason);

private:
  mlir::SymbolTable symbols;
  llvm::StringSet<> recorded;
};

/// The patterns of --force-fallback that match the linear.
llvm::SmallVector<llvm::StringRef> globsForcingFallback(model::LinearOp linear);

} // namespace mlac
