// From a few dozen tokens on, an FP8 weight takes longer to widen and multiply in bf16 than to read.
#include "dialects/model/Linear.h"
#include "passes/PassBase.h"
#include "passes/lowering/HopperTiles.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_ROUNDACTIVATIONS
#include "passes/Passes.h.inc"

namespace {

/// Whether it has found any.
bool roundInputs(GraphOp graph) {
  DenseMap<Value, Value> rounded;
  for (AnyLinear linear : graph.getOps<AnyLinear>()) {
    const Tensor type(linear.getInput());
    if (!cuda::canTakeBytes(linear.getWeight()) || type.isQuantised() || isLogits(linear.getOutput()))
      continue;
    OpBuilder builder(linear);
    Value &codes = rounded[linear.getInput()];
    if (!codes)
      codes = ConvertOp::create(builder, linear.getLoc(),
                                RankedTensorType::get(type.getShape(), builder.getF32Type(),
                                                      encodingOf(graph.getContext(), Coding::Fp8, type.width())),
                                linear.getInput());
    linear->setOperand(0, codes);
  }
  return !rounded.empty();
}

struct RoundActivations : RecordedPass<impl::RoundActivationsBase<RoundActivations>> {
  LogicalResult transform(ModuleOp module) override {
    bool hasRounded = false;
    for (GraphOp graph : module.getOps<GraphOp>())
      if (!graph.getHost() && graph.getMaxTokens().value_or(1) > specs::HopperTile::kFewTokens)
        hasRounded |= roundInputs(graph);
    if (!hasRounded)
      emitWarning(UnknownLoc::get(&getContext()),
                  "--activations fp8 has no effect: no linear has FP8 weights in groups that are a multiple of 128");
    return success();
  }
};

} // namespace
} // namespace mlac
