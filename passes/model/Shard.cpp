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

StringRef layerOf(LinearOp op) { return cast<StringAttr>(op.getLayers()[0]); }

/// A branch, by its last linear.
struct Branch {
  LinearOp last;
  Value channels; ///< the linear's input, before an act-order weight has it permuted
  Value heads;    ///< what those are made of: an attention's result, or that of a linear for each head. Null for an MLP
  int64_t sections = 1;
  Units units;

  static std::optional<Branch> endingIn(LinearOp last) {
    auto permute = soleProducer<PermuteOp>(last.getInput());
    const Value channels = permute ? permute.getInput() : last.getInput();
    Operation *source = channels.getDefiningOp();
    while (isa<ReshapeOp>(source) || (source->hasTrait<rules::Entrywise>() && source->getNumOperands() == 1))
      source = source->getOperand(0).getDefiningOp();
    auto perHead = dyn_cast<LinearOp>(source);
    const bool hasHeads = isa<AttentionOp>(source) || (perHead && perHead.getWeight().getDefiningOp<SplitOp>());
    if ((hasHeads ? Tensor(channels).hasHeads() : !isa<SwigluOp>(source)) || last.getNorm() || last.getResidual() ||
        last.getGated())
      return std::nullopt;

    const Tensor weight(last.getWeight());
    const int64_t sections = permute || hasHeads ? 1 : countSharedExperts(last);
    const Units units = permute ? rowUnits(weight, optionsOf(last))
                                : columnUnits(weight.withWidth(weight.columns() / sections), optionsOf(last));
    return Branch{last, channels, hasHeads ? source->getResult(0) : Value(), sections, units};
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
  int64_t mostRanks() const { return heads ? Tensor(heads).heads() : divideUp(sectionWidth(), units.back()); }

  Cut cut(int64_t ranks) {
    if (heads) {
      const Tensor type(heads);
      auto attention = heads.getDefiningOp<AttentionOp>();
      const int64_t cachedHeads = attention ? attention.getHistory().getType().getHeads() : 1;
      return cutHeads(type.heads(), cachedHeads, type.width(), units, ranks).times(type.width());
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

/// The branch that the fewest ranks can share. Null where there is none.
const Branch *tightestOf(ArrayRef<Branch> branches) {
  return branches.empty() ? nullptr : llvm::min_element(branches, [](const Branch &a, const Branch &b) {
    return a.mostRanks() < b.mostRanks();
  });
}

/// The linear that starts a draft's residual stream from the model's state. Null in any other graph.
LinearOp firstLinearOfDraft(GraphOp graph) {
  const auto states = graph.getOps<StateOp>();
  Operation *op = states.empty() ? nullptr : (*states.begin()).getOperation();
  while (op && !isa<LinearOp>(op))
    op = op->hasOneUse() ? *op->user_begin() : nullptr;
  return cast_if_present<LinearOp>(op);
}

/// Each linear but that and the head should lie in a known branch, which reaches back to the values that stay in f32:
/// the residual stream and the routers' logits. Any other would be repeated on every rank without a word.
void warnOfUnknownBranches(GraphOp graph, ArrayRef<Branch> branches) {
  const DenseSet<Value> stream = PrecisionConstraints(*graph.getBody()).solve();
  DenseSet<Operation *> covered;
  const auto cover = [&](Operation *last) {
    for (SmallVector<Operation *> pending = {last}; !pending.empty();)
      if (Operation *op = pending.pop_back_val(); covered.insert(op).second)
        for (const Value operand : op->getOperands())
          if (!stream.contains(operand))
            pending.push_back(operand.getDefiningOp());
  };
  for (const Branch &branch : branches)
    cover(branch.last);
  covered.insert(firstLinearOfDraft(graph));
  for (Operation &op : llvm::reverse(*graph.getBody())) {
    if (auto linear = dyn_cast<LinearOp>(op);
        linear && !covered.contains(linear) && !linear.getPrecise() && !isLogits(linear.getOutput())) {
      emitWarning(linear.getLoc()) << layerOf(linear)
                                   << " ends a branch that is neither attention nor a gated MLP, so every rank holds "
                                      "and computes all of it";
      cover(linear);
    }
  }
}

LogicalResult checkRanks(ModuleOp module, ArrayRef<Branch> branches, int64_t ranks) {
  if (branches.empty())
    return emitError(module.getLoc(), "the model has no heads and no MLP to shard");
  const Branch &tightest = *tightestOf(branches);
  const int64_t most = tightest.mostRanks();
  if (ranks <= most)
    return success();
  constexpr int64_t kMaxListed = 32;
  const auto counts = llvm::map_range(llvm::seq_inclusive<int64_t>(1, most), [](int64_t n) { return concat(n); });
  return emitError(module.getLoc(),
                   concat("--tp ", ranks, " is too many: ", layerOf(tightest.last).str(), " takes ",
                          tightest.heads
                              ? concat(most, most == 1 ? " head" : " heads")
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
    if (Operation *obstacle = PartBuilder::obstacleTo(branch.channels, part)) {
      emitWarning(branch.last.getLoc()) << layerOf(branch.last) << " ends a branch whose "
                                        << obstacle->getName().getStringRef()
                                        << " cannot be cut, so every rank holds and computes all of it";
      return;
    }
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
        !PartBuilder::obstacleTo(value, part))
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
    for (const GraphOp graph : module.getOps<GraphOp>())
      warnOfUnknownBranches(graph, branches);

    Sharder sharder(options);
    for (Branch &branch : branches)
      sharder.shard(branch);
    for (GraphOp graph : module.getOps<GraphOp>()) {
      if (LinearOp first = firstLinearOfDraft(graph))
        sharder.shardOutputs(first.getOutput(), first.getWeight());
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
  const SmallVector<Branch> branches = findBranches(module);
  const Branch *tightest = tightestOf(branches);
  return tightest ? tightest->mostRanks() : 1;
}

} // namespace mlac
