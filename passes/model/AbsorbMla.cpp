// Expanded attention computes, for each head and cached latent c,
//
//     score = q_nope . (W_UK c) + q_rope . k_rope        result = sum of p * (W_UV c)
//
// Reassociated, the two matrices meet only the query and the result, and the cache needs only [c | k_rope]:
//
//     score = (W_UK^T q_nope) . c + q_rope . k_rope      result = W_UV (sum of p * c)
//
// They stay small matrices for each head. Multiplying them into the projections around them would triple the work.
#include "dialects/model/Linear.h"
#include "passes/PassBase.h"
#include "passes/model/KernelLog.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_ABSORBMLA
#include "passes/Passes.h.inc"

namespace {

/// attention(concat(queryNope, queryRope), append(concat(keys, sharedKey, values))), where `keys` and `values` are
/// slices of the heads of `expansion`.
struct ExpandedAttention {
  AppendOp append;
  LinearOp expansion;
  SliceOp keys, values;
  Value sharedKey, queryNope, queryRope;

  static std::optional<ExpandedAttention> match(AttentionOp attention) {
    auto append = soleProducer<AppendOp>(attention.getHistory());
    auto row = append ? append.getRows().getDefiningOp<ConcatOp>() : nullptr;
    auto query = attention.getQuery().getDefiningOp<ConcatOp>();
    if (!row || row.getNumOperands() != 3 || !query || query.getNumOperands() != 2 || attention.getUnmerged() ||
        attention.getRecent())
      return std::nullopt;

    auto keys = row.getOperand(0).getDefiningOp<SliceOp>();
    auto values = row.getOperand(2).getDefiningOp<SliceOp>();
    auto heads =
        keys && values && keys.getInput() == values.getInput() ? keys.getInput().getDefiningOp<ReshapeOp>() : nullptr;
    auto expansion = heads ? heads.getInput().getDefiningOp<LinearOp>() : nullptr;
    // Anything attached to the product would not move with the matrices.
    if (!expansion || !isBareProduct(expansion) || Tensor(expansion.getWeight()).isStack())
      return std::nullopt;

    const ExpandedAttention parts = {
        append, expansion, keys, values, row.getOperand(1), query.getOperand(0), query.getOperand(1)};
    return parts.agreesWith(attention) ? std::optional(parts) : std::nullopt;
  }

  bool agreesWith(AttentionOp attention) const {
    const Tensor query(attention.getQuery());
    return !Tensor(sharedKey).hasHeads() && Tensor(keys->getResult(0)).getShape() == Tensor(queryNope).getShape() &&
           Tensor(queryNope).hasHeads() && Tensor(sharedKey).width() == Tensor(queryRope).width() &&
           attention.getValueOffset() == query.width() &&
           Tensor(values->getResult(0)).getShape() == attention.getType().getShape();
  }
};

class AbsorbExpansion : public OpRewritePattern<AttentionOp> {
public:
  AbsorbExpansion(MLIRContext *context, KernelLog &log) : OpRewritePattern(context), log(log) {}

  LogicalResult matchAndRewrite(AttentionOp attention, PatternRewriter &rewriter) const override {
    std::optional<ExpandedAttention> parts = ExpandedAttention::match(attention);
    if (!parts)
      return rewriter.notifyMatchFailure(attention, "the keys and values are no expansion of a latent");
    const Location loc = attention.getLoc();
    const Value latent = parts->expansion.getInput();
    const int64_t heads = Tensor(attention.getQuery()).heads();
    const int64_t rank = Tensor(latent).width();
    const int64_t rowWidth = rank + Tensor(parts->sharedKey).width();
    const Type element = attention.getType().getElementType();

    // A quantised weight has its groups along the latent, and W_UK^T sums over the other axis. So it is decoded first.
    const Tensor stored(parts->expansion.getWeight());
    const auto decodedType = RankedTensorType::get(stored.getShape(), rewriter.getF32Type());
    const Tensor stackType = decodedType.clone({heads, stored.rows() / heads, rank});
    const Value decoded = DecodeOp::create(rewriter, loc, decodedType, parts->expansion.getWeight());
    const Value stack = SplitOp::create(rewriter, loc, stackType, Axis::Rows, decoded);
    const auto rowsFor = [&](SliceOp slice) -> Value {
      return TakeRowsOp::create(rewriter, loc, stackType.withRows(Tensor(slice.getType()).width()), stack,
                                slice.getFirst());
    };
    const auto forEachHead = [&](Value input, Value weight) -> Value {
      return Linear(parts->expansion.getLayers(), input, weight).build(rewriter, loc).getOutput();
    };

    const Tensor transposedType = stackType.withRows(rank).withWidth(Tensor(parts->queryNope).width());
    const Value latentQuery =
        forEachHead(parts->queryNope, TransposeOp::create(rewriter, loc, transposedType, rowsFor(parts->keys)));
    const Value query = ConcatOp::create(rewriter, loc, activationType(element, heads, rowWidth),
                                         ValueRange{latentQuery, parts->queryRope});
    const Value row =
        ConcatOp::create(rewriter, loc, activationType(element, rowWidth), ValueRange{latent, parts->sharedKey});
    // Copies keep whatever else the two ops have, such as the cache's name and the scale.
    auto append = cast<AppendOp>(rewriter.clone(*parts->append));
    append.getRowsMutable().set(row);
    append.getHistory().setType(HistoryType::get(getContext(), 1, rowWidth));
    auto absorbed = cast<AttentionOp>(rewriter.clone(*attention));
    absorbed.getQueryMutable().set(query);
    absorbed.getHistoryMutable().set(append);
    absorbed.setValueOffset(0);
    absorbed.getResult().setType(activationType(element, heads, rank));

    log.record(parts->expansion, KernelKind::Absorbed, "folded into a key and a value matrix for each head");
    rewriter.replaceOp(attention, forEachHead(absorbed, rowsFor(parts->values)));
    rewriter.eraseOp(parts->append);
    return success();
  }

private:
  KernelLog &log;
};

struct AbsorbMla : RecordedPass<impl::AbsorbMlaBase<AbsorbMla>> {
  LogicalResult transform(ModuleOp module) override {
    KernelLog log(module);
    RewritePatternSet patterns(&getContext());
    patterns.add<AbsorbExpansion>(&getContext(), log);
    return rewriteGreedily(module, std::move(patterns));
  }
};

} // namespace
} // namespace mlac
