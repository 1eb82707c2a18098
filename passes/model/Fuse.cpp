// Fusion that leaves the weights alone: small steps become the prologues and epilogues of the kernels around them.
#include "dialects/model/Linear.h"
#include "passes/PassBase.h"
#include "passes/lowering/CudaTiles.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_FUSE
#include "passes/Passes.h.inc"

namespace {

/// Whether `linear` would run as a matrix-vector product, whose blocks each prepare the whole input themselves.
bool runsAsMatvec(const Linear &linear, Operation *place) {
  const std::optional<int64_t> maxTokens = place->getParentOfType<GraphOp>().getMaxTokens();
  return optionsOf(place).getTarget() == Target::Cuda && maxTokens && cuda::usesMatvec(linear, *maxTokens);
}

/// add(r, linear(...)) -> linear(...) residual(r), and the same for combine.
struct AttachResidual : OpRewritePattern<AddOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(AddOp op, PatternRewriter &rewriter) const override {
    if (Tensor(op.getType()).hasHeads())
      return failure();
    for (const auto &[branch, residual] : {std::pair(op.getRhs(), op.getLhs()), std::pair(op.getLhs(), op.getRhs())}) {
      if (auto combine = soleProducer<CombineOp>(branch); combine && !combine.getResidual()) {
        rewriter.replaceOpWithNewOp<CombineOp>(op, op.getType(), combine.getInput(), combine.getRouting(), residual);
        return success();
      }
      if (auto producer = soleProducer<AnyLinear>(branch);
          producer && !producer.getResidual() && !producer.getPrecise()) {
        Linear linear(producer);
        linear.residual = residual;
        rewriter.replaceOp(op, linear.build(rewriter, producer.getLoc()));
        return success();
      }
    }
    return failure();
  }
};

/// linear(norm(x)) -> linear(x) norm. Each linear repeats the norm, and the op goes when the last has taken it.
struct AttachNorm : OpInterfaceRewritePattern<AnyLinear> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(AnyLinear op, PatternRewriter &rewriter) const override {
    auto norm = op.getInput().getDefiningOp<NormOp>();
    Linear linear(op);
    const bool isCudaRouter = linear.precise && optionsOf(op).getTarget() == Target::Cuda;
    if (!norm || linear.norm || Tensor(linear.input).hasHeads() || !(isCudaRouter || runsAsMatvec(linear, op)))
      return failure();
    linear.input = norm.getInput();
    linear.norm = norm.getWeight();
    linear.epsilon = norm.getEpsilonAttr();
    rewriter.replaceOp(op, linear.build(rewriter, op.getLoc()));
    return success();
  }
};

/// combine(linear(x) experts) -> linear(x) experts combined: one product over the slots' inputs, end to end.
struct AttachCombine : OpRewritePattern<CombineOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(CombineOp op, PatternRewriter &rewriter) const override {
    auto experts = soleProducer<AnyLinear>(op.getInput());
    if (!experts || experts.getRouting() != op.getRouting() || experts.getGated() ||
        !Tensor(experts.getInput()).hasHeads())
      return failure();
    Linear linear(experts);
    linear.combined = true;
    linear.residual = op.getResidual();
    linear.outputElement = op.getType().getElementType();
    if (!runsAsMatvec(linear, op))
      return failure();
    rewriter.replaceOp(op, linear.build(rewriter, experts.getLoc()));
    return success();
  }
};

/// Several blocks then merge each head, so it pays only where the context, and with it the splits, are bounded.
struct AttachMerge : OpInterfaceRewritePattern<AnyLinear> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(AnyLinear op, PatternRewriter &rewriter) const override {
    auto attention = soleProducer<AttentionOp>(op.getInput());
    if (!attention || attention.getUnmerged() || attention.listsKeys() || op.getRouting() ||
        !op->getParentOfType<GraphOp>().isShortDecode() || !runsAsMatvec(Linear(op), op))
      return failure();
    rewriter.modifyOpInPlace(attention, [&] { attention.setUnmerged(true); });
    return success();
  }
};

struct Fuse : RecordedPass<impl::FuseBase<Fuse>> {
  LogicalResult transform(ModuleOp module) override {
    RewritePatternSet patterns(&getContext());
    patterns.add<AttachResidual, AttachNorm, AttachCombine, AttachMerge>(&getContext());
    return rewriteGreedily(module, std::move(patterns));
  }
};

} // namespace
} // namespace mlac
