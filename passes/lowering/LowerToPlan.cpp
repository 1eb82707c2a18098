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
    CacheGroups caches;
    if (failed(caches.assign(module)))
      return failure();
    Declarations declarations(module, std::move(caches));
    for (GraphOp graph : llvm::to_vector(module.getOps<GraphOp>())) {
      if (!graph.getMaxTokens())
        return graph.emitOpError("has no max_tokens to size its buffers by; run split-programs first");
      const bool isCuda = optionsOf(graph).getTarget() == Target::Cuda;
      if (failed(isCuda ? CudaLowering(graph, declarations).run() : CpuLowering(graph, declarations).run()))
        return failure();
    }
    for (Operation &op : llvm::make_early_inc_range(*module.getBody()))
      if (isa<GraphOp, CacheOp>(op))
        op.erase();
    return success();
  }
};

} // namespace
} // namespace mlac
