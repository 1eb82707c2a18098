// Only decides which weights are rounded, and in what groups. Codegen does the rounding as it packs them.
#include "dialects/model/Shapes.h"
#include "passes/PassBase.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_QUANTISEWEIGHTS
#include "passes/Passes.h.inc"

namespace {

/// 64 is as fast as 128 and rounds less. Below 16, the scales would take a third as much room as the codes.
int64_t chooseGroup(int64_t k) {
  for (const int64_t group : {64, 32})
    if (k % group == 0)
      return group;
  for (int64_t group = 16; group <= 128; ++group)
    if (k % group == 0)
      return group;
  return k;
}

/// Whether it weighs an indexer's heads or goes into a compressor, as no release has it quantised.
bool steersAttention(Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    auto select = dyn_cast<SelectOp>(user);
    return (select && select.getHeadWeights() == value) || isa<CompressOp>(user) ||
           (isa<ConcatOp, AppendOp>(user) && steersAttention(user->getResult(0)));
  });
}

/// Routers and the head decide on small differences. An absorbed matrix is no longer the checkpoint's.
bool shouldQuantise(LinearOp op) {
  auto heads = op.getWeight().getDefiningOp<SplitOp>();
  return isa<LoadOp, ShardOp>((heads ? heads.getInput() : op.getWeight()).getDefiningOp()) &&
         !Tensor(op.getWeight()).hasFourBits() && !op.getPrecise() && !isLogits(op.getOutput()) &&
         !steersAttention(op.getOutput());
}

struct QuantiseWeights : RecordedPass<impl::QuantiseWeightsBase<QuantiseWeights>> {
  LogicalResult transform(ModuleOp module) override {
    bool hasQuantised = false;
    module.walk([&](LinearOp op) {
      if (!shouldQuantise(op))
        return;
      OpBuilder builder(op);
      const Tensor weight(op.getWeight());
      // The codes are chosen for the rounded scale, so bf16 costs nothing, and no scale is out of its range.
      const auto type =
          RankedTensorType::get(weight.getShape(), builder.getBF16Type(),
                                EncodingAttr::get(&getContext(), Coding::Int4, chooseGroup(weight.columns())));
      op.getWeightMutable().set(QuantiseOp::create(builder, op.getLoc(), type, op.getWeight()));
      hasQuantised = true;
    });
    if (!hasQuantised)
      emitWarning(module.getLoc(), "--quantize changes nothing: the layers have 4 bits already");
    return success();
  }
};

} // namespace
} // namespace mlac
