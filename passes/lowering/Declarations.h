#pragma once

#include "passes/lowering/Call.h"

#include "llvm/ADT/StringMap.h"

namespace mlac {

/// What all programs share: kernels, packed weights and the cache. Each is declared once, however often it is used.
class Declarations {
public:
  explicit Declarations(mlir::ModuleOp module);

  plan::KernelOp kernel(const Call &call);
  /// `value` is the result of weight ops, which move into the declaration.
  plan::WeightOp weight(mlir::Value value, plan::Layout layout);
  /// The offset of the cache `name`, in bytes for each token. Nothing if it was declared with another size.
  std::optional<int64_t> cache(llvm::StringRef name, int64_t bytesPerToken);

private:
  mlir::Attribute identify(mlir::Value weight);
  std::string freshName(llvm::StringRef stem);

  mlir::SymbolTable symbols;
  mlir::OpBuilder builder;
  plan::KernelOp firstKernel;
  llvm::DenseMap<mlir::Attribute, plan::KernelOp> kernels;
  llvm::DenseMap<std::pair<mlir::Attribute, plan::Layout>, plan::WeightOp> weights;
  llvm::StringMap<std::pair<int64_t, int64_t>> caches; ///< offset and size
  int64_t cacheBytes = 0;
};

} // namespace mlac
