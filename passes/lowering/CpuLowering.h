#pragma once

#include "passes/lowering/GraphLowering.h"

namespace mlac {

/// On the CPU a block is a piece of work for one thread.
class CpuLowering final : public GraphLowering {
public:
  using GraphLowering::GraphLowering;

private:
  mlir::LogicalResult lowerLinear(model::AnyLinear op) override;
  mlir::LogicalResult lowerAttention(model::AttentionOp op) override;
  mlir::LogicalResult lowerExpandingAttention(model::ExpandingAttentionOp op) override {
    return op.emitOpError("has a kernel that only the cuda target has");
  }

  View roundToBytes(mlir::Value value, int64_t runColumns);
  void lowerLatentAttention(model::AttentionOp op);

  /// In `exact`, a row's bits must not depend on the program or on its step's other rows.
  const bool isFast = model::optionsOf(graph).getPrecision() == model::Precision::Fast;
};

} // namespace mlac
