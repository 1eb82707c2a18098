#pragma once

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

  void describeWeights(Call &call, model::AnyLinear op);
  void lowerMatvec(model::AnyLinear op);
  void lowerMatmul(model::AnyLinear op);
  void lowerRouter(model::AnyLinear op);
  void describeNorm(Call &call, model::AnyLinear op);
  void mergePartials(model::AttentionOp op, const Partials &partials, const View &output);

  llvm::DenseMap<mlir::Value, Partials> unmerged;
};

} // namespace mlac
