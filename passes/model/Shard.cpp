// A branch off the residual stream widens into heads or hidden channels, which do not meet until its last linear. So
// each rank computes some of them, and multiplies those by its columns of that linear's weight:
//
//     down(hidden) = sum over the ranks of down[:, run](hidden[run])
//
// The pass starts at those last linears, since their groups decide where a cut may fall, and works back from there.
#include "dialects/model/Linear.h"
#include "passes/PassBase.h"
#include "passes/model/sharding/Parts.h"
#include "support/Arithmetic.h"
#include "support/Error.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_SHARD
#include "passes/Passes.h.inc"

namespace {

using namespace sharding;
using enum Part::Along;

/// A branch, by its last linear.
struct Branch {
  LinearOp last;
  Value channels;        ///< the linear's input, before an act-order weight has it permuted
  AttentionOp attention; ///< null for an MLP
  int64_t sections = 1;
  Units units;

  static std::optional<Branch> endingIn(LinearOp last) {
    auto permute = soleProducer<PermuteOp>(last.getInput());
    const Value channels = permute ? permute.getInput() : last.getInput();
    Operation *source = channels.getDefiningOp();
    while (isa<ReshapeOp, ScaleOp, ConvertOp>(source))
      source = source->getOperand(0).getDefiningOp();
    if (!isa<AttentionOp, SwigluOp>(source) || last.getNorm() || last.getResidual() || last.getGated() ||
        (isa<AttentionOp>(source) && Tensor(channels).hasHeads()))
      return std::nullopt;

    const Tensor weight(last.getWeight());
    const int64_t sections = permute || isa<AttentionOp>(source) ? 1 : countSharedExperts(last);
    const Units units = permute ? rowUnits(weight, optionsOf(last))
                                : columnUnits(weight.withWidth(weight.columns() / sections), optionsOf(last));
    return Branch{last, channels, dyn_cast<AttentionOp>(source), sections, units};
  }

  /// A shared MLP is cut as the experts that `join-linears` will make of it. 1 for any other.
  static int64_t countSharedExperts(LinearOp last) {
    auto sum = last->hasOneUse() ? dyn_cast<AddOp>(*last->user_begin()) : nullptr;
    auto combine = sum ? sum.getLhs().getDefiningOp<CombineOp>() : nullptr;
    auto experts = combine ? combine.getInput().getDefiningOp<LinearOp>() : nullptr;
    if (!experts)
      return 1;
    const Tensor shared(last.getWeight());
    const int64_t width = Tensor(experts.getWeight()).columns();
    return shared.columns() % width == 0 && width % std::max<int64_t>(shared.group(), 1) == 0 ? shared.columns() / width
                                                                                              : 1;
  }

  int64_t sectionWidth() const { return Tensor(channels).width() / sections; }
  int64_t mostRanks() const {
    return attention ? Tensor(attention->getResult(0)).heads() : divideUp(sectionWidth(), units.back());
  }

  Cut cut(int64_t ranks) {
    if (attention) {
      const Tensor heads(attention.getType());
      return cutHeads(heads.heads(), attention.getHistory().getType().getHeads(), heads.width(), units, ranks)
          .times(heads.width());
    }
    Cut cut = cutEvenly(sectionWidth(), units, ranks);
    cut.sections = sections;
    return cut;
  }

  /// An act-order weight has its groups scattered over the channels, and a head may be narrower than a group.
  bool keepsGroups(const Cut &cut) {
    const Tensor weight(last.getWeight());
    const auto startsGroup = [&](int64_t first) { return first % weight.group() == 0; };
    return channels == last.getInput() &&
           (!weight.isQuantised() || weight.group() == sectionWidth() || llvm::all_of(cut.firsts, startsGroup));
  }
};

SmallVector<Branch> findBranches(ModuleOp module) {
  SmallVector<Branch> branches;
  module.walk([&](LinearOp linear) {
    if (const std::optional<Branch> branch = Branch::endingIn(linear))
      branches.push_back(*branch);
  });
  return branches;
}

LogicalResult checkRanks(ModuleOp module, MutableArrayRef<Branch> branches, int64_t ranks) {
  if (branches.empty())
    return emitError(module.getLoc(), "the model has no heads and no MLP to shard");
  Branch &tightest =
      *llvm::min_element(branches, [](const Branch &a, const Branch &b) { return a.mostRanks() < b.mostRanks(); });
  const int64_t most = tightest.mostRanks();
  if (ranks <= most)
    return success();
  constexpr int64_t kMaxListed = 32;
  const auto counts = llvm::map_range(llvm::seq_inclusive<int64_t>(1, most), [](int64_t n) { return concat(n); });
  return emitError(
      module.getLoc(),
      concat("--tp ", ranks, " is too many: ", cast<StringAttr>(tightest.last.getLayers()[0]).str(), " takes ",
             tightest.attention ? concat(most, most == 1 ? " head" : " heads")
                                : concat(tightest.sectionWidth(), " channels in groups of ", tightest.units.back()),
             ", and each rank needs one. The counts that work: ",
             most <= kMaxListed ? llvm::join(llvm::to_vector(counts), ", ") : concat("1 to ", most)));
}

class Sharder {
public:
  explicit Sharder(OptionsAttr options) : options(options), ranks(options.getRanks()) {}

  /// A branch with a step that mixes its channels stays whole on every rank.
  void shard(Branch &branch) {
    const Part part = {Width, branch.cut(ranks)};
    if (!PartBuilder::canBuild(branch.channels, part))
      return;
    if (branch.keepsGroups(part.cut))
      return sumParts(branch.last, part);
    gatherParts(branch.channels, part);
    shardOutputs(branch.last.getOutput(), branch.last.getWeight());
  }

  /// Each rank makes some of the entries of `value`, from its part of `weight`.
  void shardOutputs(Value value, Tensor weight) {
    const int64_t width = Tensor(value).width();
    if (width < ranks)
      return;
    if (const Part part = {Width, cutEvenly(width, rowUnits(weight, options), ranks)};
        PartBuilder::canBuild(value, part))
      gatherParts(value, part);
  }

private:
  void sumParts(LinearOp last, const Part &channels) {
    Linear linear(last);
    linear.input = parts.build(linear.input, channels);
    linear.weight = parts.build(linear.weight, {Columns, channels.cut});
    if (linear.bias) { // it must enter the sum once
      Cut onFirstRank = {SmallVector<int64_t>(ranks), SmallVector<int64_t>(ranks)};
      onFirstRank.sizes.front() = Tensor(linear.bias).rows();
      linear.bias = parts.build(linear.bias, {Rows, onFirstRank});
    }
    OpBuilder builder(last);
    const Value partial = linear.build(builder, last.getLoc()).getOutput();
    last.getOutput().replaceAllUsesWith(AllReduceOp::create(builder, last.getLoc(), partial.getType(), partial));
  }

  void gatherParts(Value value, const Part &part) {
    const Value own = parts.build(value, part);
    OpBuilder builder(value.getContext());
    builder.setInsertionPointAfterValue(own);
    value.replaceAllUsesWith(AllGatherOp::create(builder, value.getLoc(), value.getType(), own, part.cut.sizes));
  }

  OptionsAttr options;
  int64_t ranks;
  PartBuilder parts;
};

/// Attention that was cut leaves its whole cache behind, and with its side effect nothing else would remove that.
void eraseUnused(GraphOp graph) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*graph.getBody())))
    if (op.getNumResults() > 0 && op.use_empty())
      op.erase();
}

/// combine(collective(x)) -> collective(combine(x)), and the same for the sum of two like collectives. The routed and
/// the shared experts then need one collective between them, with a row for each token instead of each slot.
template <class Op> struct DelayCollective : OpRewritePattern<Op> {
  using OpRewritePattern<Op>::OpRewritePattern;

  LogicalResult matchAndRewrite(Op op, PatternRewriter &rewriter) const override {
    Operation *first = op->getOperand(0).getDefiningOp();
    const auto isLikeFirst = [&](Value operand) {
      Operation *other = operand.getDefiningOp();
      return isa<RoutingType>(operand.getType()) || (operand.hasOneUse() && other->getName() == first->getName() &&
                                                     other->getAttrDictionary() == first->getAttrDictionary());
    };
    if (!isa<AllReduceOp, AllGatherOp>(first) || !llvm::all_of(op->getOperands(), isLikeFirst))
      return failure();
    Operation *local = rewriter.clone(*op);
    for (OpOperand &operand : local->getOpOperands())
      if (isActivation(operand.get().getType()))
        operand.set(operand.get().getDefiningOp()->getOperand(0));
    local->getResult(0).setType(Tensor(op.getType()).withWidth(Tensor(local->getOperand(0)).width()));
    Operation *collective = rewriter.clone(*first);
    collective->setOperand(0, local->getResult(0));
    collective->getResult(0).setType(op.getType());
    rewriter.replaceOp(op, collective);
    return success();
  }
};

struct Shard : RecordedPass<impl::ShardBase<Shard>> {
  LogicalResult transform(ModuleOp module) override {
    const OptionsAttr options = optionsOf(module);
    if (options.getRanks() == 1)
      return success();
    SmallVector<Branch> branches = findBranches(module);
    if (failed(checkRanks(module, branches, options.getRanks())))
      return failure();

    Sharder sharder(options);
    for (Branch &branch : branches)
      sharder.shard(branch);
    for (GraphOp graph : module.getOps<GraphOp>()) {
      for (EmbedOp embed : llvm::to_vector(graph.getOps<EmbedOp>()))
        sharder.shardOutputs(embed, embed.getTable());
      for (OutputOp output : graph.getOps<OutputOp>())
        if (auto head = output.getLogits().getDefiningOp<LinearOp>())
          sharder.shardOutputs(head.getOutput(), head.getWeight());
      eraseUnused(graph);
    }
    RewritePatternSet patterns(&getContext());
    patterns.add<DelayCollective<CombineOp>, DelayCollective<AddOp>>(&getContext());
    return rewriteGreedily(module, std::move(patterns));
  }
};

} // namespace

int64_t mostRanksFor(ModuleOp module) {
  const SmallVector<int64_t> limits =
      llvm::map_to_vector(findBranches(module), [](const Branch &branch) { return branch.mostRanks(); });
  return limits.empty() ? 1 : *llvm::min_element(limits);
}

} // namespace mlac
