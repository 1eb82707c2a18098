#pragma once

#include "passes/lowering/CacheGroups.h"
#include "passes/lowering/Call.h"

namespace mlac {

/// What all programs share: kernels, packed weights and the cache. Each is declared once, however often it is used.
class Declarations {
public:
  Declarations(mlir::ModuleOp module, CacheGroups caches);

  plan::KernelOp kernel(const Call &call);
  /// `value` is the result of weight ops, which move into the declaration.
  plan::WeightOp weight(mlir::Value value, plan::Layout layout);

  const CacheGroups caches;

private:
  mlir::Attribute identify(mlir::Value weight);
  std::string freshName(llvm::StringRef stem);

  mlir::SymbolTable symbols;
  mlir::OpBuilder builder;
  plan::KernelOp firstKernel;
  llvm::DenseMap<mlir::Attribute, plan::KernelOp> kernels;
  llvm::DenseMap<std::pair<mlir::Attribute, plan::Layout>, plan::WeightOp> weights;
};

} // namespace mlac
