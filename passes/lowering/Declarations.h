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
  plan::WeightOp weight(mlir::Value value, plan::Layout layout, bool onHost);
  /// `stacks` and `repack` list symbols.
  plan::ExpertsOp experts(mlir::ArrayAttr stacks, mlir::ArrayAttr repack, int64_t picks);

  const CacheGroups caches;

private:
  mlir::Attribute identify(mlir::Value weight);
  std::string freshName(llvm::StringRef stem);

  mlir::SymbolTable symbols;
  mlir::OpBuilder builder;
  plan::KernelOp firstKernel;
  llvm::DenseMap<mlir::Attribute, plan::KernelOp> kernels;
  llvm::DenseMap<std::tuple<mlir::Attribute, plan::Layout, int>, plan::WeightOp> weights;
  llvm::DenseMap<mlir::Attribute, plan::ExpertsOp> expertLayers;
};

} // namespace mlac
