// Absorbed attention costs 2R + rope multiply-adds for each query, key and head. Expanded, that is nope + rope + v,
// plus R(nope + v) once for each key and head. With DeepSeek's widths, expanding wins from about 171 queries on, and
// takes under a third of the work for a long prompt. The cache holds the latent either way.
#include "dialects/model/Linear.h"
#include "passes/PassBase.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_EXPANDPROMPTS
#include "passes/Passes.h.inc"

namespace {

bool isBareForEachHead(LinearOp op) {
  return op && isBareProduct(op) && Tensor(op.getWeight()).isStack() && !Tensor(op.getWeight()).isQuantised();
}

/// Whether a model.expanding_attention would do all that `op` does.
bool canExpand(AttentionOp op) {
  if (!hasOnly(op, 2, {op.getScaleAttrName(), op.getValueOffsetAttrName(), op.getOperandSegmentSizesAttrName()}))
    return false;
  CacheOp cache = op.getHistory().getDefiningOp<AppendOp>() ? cacheOf(op.getHistory()) : nullptr;
  return cache && cache.getWindow() == 0 && cache.getTokensPerRow() == 1;
}

/// linear(attention(concat(linear(own), shared), latents)), as absorb-mla leaves it. That stays for the decoding
/// tokens, and a model.expanding_attention takes the others.
struct ExpandForPrompts : OpRewritePattern<LinearOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(LinearOp after, PatternRewriter &rewriter) const override {
    auto attention = soleProducer<AttentionOp>(after.getInput());
    auto query = attention ? soleProducer<ConcatOp>(attention.getQuery()) : nullptr;
    auto before = query && query.getNumOperands() == 2 ? soleProducer<LinearOp>(query.getOperand(0)) : nullptr;
    if (!isBareForEachHead(before) || !isBareForEachHead(after) || before.getInput().getDefiningOp<DecodeRowsOp>() ||
        !canExpand(attention))
      return failure();
    const Value own = before.getInput();
    const Value shared = query.getOperand(1);
    const int64_t rank = Tensor(before.getWeight()).rows();
    if (attention.getHistory().getType() != HistoryType::get(getContext(), 1, Tensor(query.getType()).width()) ||
        attention.getValueOffset() != 0 || Tensor(attention.getType()).width() != rank || !Tensor(shared).hasHeads() ||
        !pays(after->getParentOfType<GraphOp>(), rank, Tensor(own).width() + Tensor(after.getType()).width()))
      return failure();

    const Location loc = after.getLoc();
    IRMapping decoding;
    for (const Value part : {own, shared})
      decoding.map(part, DecodeRowsOp::create(rewriter, loc, part.getType(), part));
    for (Operation *op : std::array<Operation *, 4>{before, query, attention, after})
      rewriter.clone(*op, decoding);
    const Tensor absorbed(before.getWeight());
    const Value keyWeight =
        TransposeOp::create(rewriter, loc, absorbed.withRows(absorbed.columns()).withWidth(rank), before.getWeight());
    rewriter.replaceOpWithNewOp<ExpandingAttentionOp>(after, after.getType(), own, shared, attention.getHistory(),
                                                      keyWeight, after.getWeight(), decoding.lookup(after.getOutput()),
                                                      attention.getScale());
    return success();
  }

  /// Whether expanding a key saves work for the graph's largest chunks. A cheap expansion still costs launches, so
  /// graphs for batches keep one path.
  static bool pays(GraphOp graph, int64_t rank, int64_t expandedWidth) {
    const int64_t tokens = graph.getMaxTokens().value_or(0);
    return tokens > 128 && tokens * (2 * rank - expandedWidth) > rank * expandedWidth;
  }
};

struct ExpandPrompts : RecordedPass<impl::ExpandPromptsBase<ExpandPrompts>> {
  LogicalResult transform(ModuleOp module) override {
    if (optionsOf(module).getTarget() != Target::Cuda)
      return success();
    RewritePatternSet patterns(&getContext());
    patterns.add<ExpandForPrompts>(&getContext());
    return rewriteGreedily(module, std::move(patterns));
  }
};

} // namespace
} // namespace mlac
