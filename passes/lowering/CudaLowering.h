#pragma once

#include "passes/lowering/CudaTiles.h"
#include "passes/lowering/GraphLowering.h"

namespace mlac {

/// Chooses among the templates in codegen/cuda/kernels, and gives them their constants and grids.
class CudaLowering final : public GraphLowering {
public:
  using GraphLowering::GraphLowering;

private:
  /// An attention's results for each split of the context, which wait to be merged.
  struct Partials {
    Constants splitting;
    mlir::Value values, logSums;
  };

  void shapeRowGrid(Call &call, mlir::AffineExpr rows, model::Tensor type, int64_t lanes) override;
  void shapeDecisionGrid(Call &call, mlir::AffineExpr rows) override;
  mlir::LogicalResult lowerLinear(model::AnyLinear op) override;
  mlir::LogicalResult lowerAttention(model::AttentionOp op) override;
  mlir::LogicalResult lowerExpandingAttention(model::ExpandingAttentionOp op) override;

  /// What a kernel for a linear needs to know of its matrix.
  struct Product {
    llvm::StringRef opName;
    mlir::Value weight, routing;
  };

  void describeWeights(Call &call, const Product &product);
  void describeNorm(Call &call, model::AnyLinear op);
  void lowerMatvec(model::AnyLinear op);
  Call matmulCall(const Product &product, const View &input, int64_t maxRows);
  void lowerRouter(model::AnyLinear op);

  Partials attendDecodes(model::AttentionOp op, const cuda::AttentionShape &shape, const View &query);
  void mergePartials(model::AttentionOp op, const Partials &partials, const View &output);
  Call promptCall(const cuda::AttentionShape &shape, int64_t cachedHeads);

  const bool isHopper = model::optionsOf(graph).getArch() == "sm_90";
  llvm::DenseMap<mlir::Value, Partials> unmerged;
};

} // namespace mlac
