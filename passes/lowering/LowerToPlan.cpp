#include "passes/PassBase.h"
#include "passes/lowering/CpuLowering.h"
#include "passes/lowering/CudaLowering.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_LOWERTOPLAN
#include "passes/Passes.h.inc"

namespace {

struct LowerToPlan : RecordedPass<impl::LowerToPlanBase<LowerToPlan>> {
  LogicalResult transform(ModuleOp module) override {
    const bool isCuda = optionsOf(module).getTarget() == Target::Cuda;
    Declarations declarations(module);
    for (GraphOp graph : llvm::to_vector(module.getOps<GraphOp>())) {
      if (!graph.getMaxTokens())
        return graph.emitOpError("has no max_tokens to size its buffers by; run split-programs first");
      if (failed(isCuda ? CudaLowering(graph, declarations).run() : CpuLowering(graph, declarations).run()))
        return failure();
    }
    for (GraphOp graph : llvm::make_early_inc_range(module.getOps<GraphOp>()))
      graph.erase();
    return success();
  }
};

} // namespace
} // namespace mlac
