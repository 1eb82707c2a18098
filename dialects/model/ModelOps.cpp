// The verifiers of ModelOps.td, AttentionOps.td and StreamOps.td.
#include "dialects/model/Shapes.h"

using namespace mlir;

namespace mlac::model {
namespace {

/// The result may have any element type: a kernel rounds as it stores.
LogicalResult expectShape(Operation *op, Tensor expected) {
  const Tensor actual(op->getResult(0));
  if (actual.getShape() == expected.getShape())
    return success();
  return op->emitOpError("gives ") << Type(expected.withElement(actual.getElementType())) << ", not " << Type(actual);
}

/// For ops that only look at the same memory in another way.
LogicalResult expectSameElement(Operation *op) {
  if (Tensor(op->getResult(0)).getElementType() != Tensor(op->getOperand(0)).getElementType())
    return op->emitOpError("cannot change the element type");
  return success();
}

LogicalResult expectState(Operation *op, Tensor state) {
  if (state.hasHeads() || !state.getElementType().isF32())
    return op->emitOpError("needs a state of f32 without heads, not ") << Type(state);
  return success();
}

} // namespace

bool isLogits(Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    auto output = dyn_cast<OutputOp>(user);
    return output ? output.getLogits() == value : isa<AllGatherOp>(user) && isLogits(user->getResult(0));
  });
}

CacheOp cacheOf(Value history) {
  auto append = history.getDefiningOp<AppendOp>();
  return SymbolTable::lookupNearestSymbolFrom<CacheOp>(append, append.getCacheAttr());
}

/// An unregistered op stands in for others in a pass's tests. Lowering refuses it.
LogicalResult GraphOp::verifyRegions() {
  if (getHost() && (!optionsOf((*this)->getParentOp()).offloads() || !isa<ReceiveOp>(getBody()->front())))
    return emitOpError("is the host's, and so needs options with a host_arch, and must begin with model.receive");
  DenseSet<Attribute> caches;
  for (Operation &op : *getBody()) {
    if (op.isRegistered() && !isWeightOp(&op) &&
        !(isa<RowSpaceRule>(op) && isa<ShardingRule>(op) && isa<PrecisionRule>(op)))
      return op.emitOpError("has no rules for its rows, sharding and precision, and so cannot stand in a model.graph");
    if (auto append = dyn_cast<AppendOp>(op); append && !caches.insert(append.getCacheAttr()).second)
      return append.emitOpError("is the graph's second for ")
             << append.getCacheAttr() << ". Layers share a cache by attending to one history";
  }
  return success();
}

LogicalResult OutputOp::verify() {
  const Tensor logits(getLogits());
  if (logits.hasHeads() || !logits.getElementType().isF32())
    return emitOpError("needs logits of f32 without heads, not ") << getLogits().getType();
  return getState() ? expectState(*this, getState()) : success();
}

LogicalResult StateOp::verify() {
  if (auto graph = dyn_cast<GraphOp>((*this)->getParentOp()); graph && !graph.getDraft())
    return emitOpError("can only stand in a draft");
  return expectState(*this, getResult());
}

LogicalResult EmbedOp::verify() {
  const Tensor table(getTable());
  if (table.getRank() != 2 || table.isQuantised())
    return emitOpError("needs an unquantised matrix, not ") << getTable().getType();
  return expectShape(*this, activationType(table.getElementType(), table.columns()));
}

LogicalResult NormOp::verify() {
  const int64_t width = Tensor(getInput()).width();
  if (Tensor(getWeight()).rows() != width)
    return emitOpError("has an input of width ") << width << " and " << Tensor(getWeight()).rows() << " weights";
  return expectShape(*this, getInput());
}

LogicalResult LayerNormOp::verify() {
  const int64_t width = Tensor(getInput()).width();
  if (Tensor(getWeight()).rows() != width || Tensor(getBias()).rows() != width)
    return emitOpError("needs a weight and a bias for each of its ") << width << " entries";
  return expectShape(*this, getInput());
}

LogicalResult RopeOp::verify() {
  const int64_t width = Tensor(getInput()).width();
  const int64_t pairs = Tensor(getFrequencies()).rows();
  if (2 * pairs != width)
    return emitOpError("has an input of width ") << width << " and frequencies for " << pairs << " pairs";
  return expectShape(*this, getInput());
}

LogicalResult SwigluOp::verify() {
  if (getGate().getType().getShape() != getUp().getType().getShape())
    return emitOpError("needs operands of one shape");
  return expectShape(*this, getGate());
}

LogicalResult PermuteOp::verify() {
  const Tensor input(getInput());
  const RoutingType routing = getRouting() ? getRouting().getType() : nullptr;
  SmallVector<int64_t, 3> shape = {1, input.width()};
  if (routing)
    shape.insert(shape.begin(), routing.getMatrices());
  if (const Type expected = RankedTensorType::get(shape, Float32Type::get(getContext()));
      getOrder().getType() != expected)
    return emitOpError("needs an order of ") << expected << ", not " << getOrder().getType();
  if (!routing)
    return expectShape(*this, input);
  if (input.hasHeads() && input.heads() != routing.getSlots())
    return emitOpError("has an input for ") << input.heads() << " slots and a routing with " << routing.getSlots();
  return expectShape(*this, activationType(input.getElementType(), routing.getSlots(), input.width()));
}

LogicalResult ScaleOp::verify() { return expectShape(*this, getInput()); }
LogicalResult ConvertOp::verify() { return expectShape(*this, getInput()); }
LogicalResult OutputRowsOp::verify() { return expectShape(*this, getInput()); }

LogicalResult DecodeRowsOp::verify() {
  return success(succeeded(expectShape(*this, getInput())) && succeeded(expectSameElement(*this)));
}

LogicalResult PadOp::verify() {
  const Tensor input(getInput());
  return expectShape(*this, input.withWidth(std::max(input.width(), Tensor(getType()).width())));
}

LogicalResult ReshapeOp::verify() {
  const Tensor input(getInput());
  const Tensor result(getType());
  if (input.heads() * input.width() != result.heads() * result.width())
    return emitOpError("turns rows of ") << input.heads() * input.width() << " into rows of "
                                         << result.heads() * result.width();
  return expectSameElement(*this);
}

LogicalResult SliceOp::verify() {
  const Tensor input(getInput());
  const int64_t width = Tensor(getType()).width();
  if (getFirst() + width > input.width())
    return emitOpError("takes ") << width << " entries from entry " << getFirst() << " of " << input.width();
  return success(succeeded(expectShape(*this, input.withWidth(width))) && succeeded(expectSameElement(*this)));
}

LogicalResult ConcatOp::verify() {
  const Tensor result(getType());
  int64_t width = 0;
  for (const Tensor input : getInputs()) {
    if (input.hasHeads() && (!result.hasHeads() || input.heads() != result.heads()))
      return emitOpError("has an input with ") << input.heads() << " heads and a result with " << result.heads();
    width += input.width();
  }
  return expectShape(*this, result.withWidth(width));
}

LogicalResult AppendOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom<CacheOp>(*this, getCacheAttr()))
    return emitOpError("finds no cache ") << getCacheAttr();
  return success();
}

LogicalResult AppendOp::verify() {
  const Tensor rows(getRows());
  const auto expected = HistoryType::get(getContext(), rows.heads(), rows.width());
  return getType() == expected ? success() : emitOpError("gives ") << expected << ", not " << getType();
}

LogicalResult CompressOp::verify() {
  const Tensor result(getType());
  const Tensor offsets(getOffsets());
  const HistoryType pending = getPending().getType();
  if (result.hasHeads() || pending.getHeads() != 1 || pending.getWidth() % (2 * result.width()) != 0)
    return emitOpError("needs one pending head of values and gates, each a multiple of ") << result.width() << " wide";
  if (offsets.getRank() != 2 || offsets.isQuantised() || 2 * offsets.columns() != pending.getWidth())
    return emitOpError("needs an unquantised offset for each of ") << pending.getWidth() / 2 << " gates";
  if (Tensor(getNorm()).rows() != result.width() || result.width() % 2 != 0 ||
      2 * Tensor(getFrequencies()).rows() > result.width())
    return emitOpError("needs a norm for its ") << result.width() << " entries, and whole pairs to turn";
  if (llvm::any_of(getResult().getUsers(), std::not_fn(llvm::IsaPred<AppendOp>)) || getResult().hasNUsesOrMore(2))
    return emitOpError("has results only for some tokens, and so can only be appended to one cache");
  return success();
}

LogicalResult SelectOp::verify() {
  const Tensor query(getQuery());
  const Tensor weights(getHeadWeights());
  if (!query.hasHeads() || weights.hasHeads() || weights.width() != query.heads())
    return emitOpError("needs a query with heads, and a weight for each");
  if (const auto expected = HistoryType::get(getContext(), 1, query.width()); getKeys().getType() != expected)
    return emitOpError("needs keys of ") << expected << ", not " << getKeys().getType();
  return success();
}

LogicalResult AttentionOp::verify() {
  const Tensor query(getQuery());
  const HistoryType history = getHistory().getType();
  const int64_t valueWidth = Tensor(getType()).width();
  if (!query.hasHeads() || history.getHeads() < 1 || query.heads() % history.getHeads() != 0)
    return emitOpError("needs query heads that divide among its ") << history.getHeads() << " cached heads";
  if (query.width() > history.getWidth() || getValueOffset() + valueWidth > history.getWidth())
    return emitOpError("has a key or a value that does not fit a cached row of ") << history.getWidth();
  if (getRecent() && getRecent().getType() != history)
    return emitOpError("needs recent rows like its others, of ") << history;
  if (getSinks() && Tensor(getSinks()).rows() != query.heads())
    return emitOpError("needs a sink for each of its ") << query.heads() << " heads";
  if (getUnmerged()) {
    auto user = getResult().hasOneUse() ? dyn_cast<AnyLinear>(*getResult().user_begin()) : nullptr;
    if (!user || user.getRouting())
      return emitOpError("is unmerged, and so needs a linear for each head as its only user");
    if (listsKeys())
      return emitOpError("is unmerged, and so takes one history and nothing else");
  }
  return expectShape(*this, query.withWidth(valueWidth));
}

LogicalResult ExpandingAttentionOp::verify() {
  const Tensor own(getOwnQuery());
  const Tensor shared(getSharedQuery());
  const HistoryType history = getHistory().getType();
  if (!own.hasHeads() || !shared.hasHeads() || own.heads() != shared.heads() || history.getHeads() != 1)
    return emitOpError("needs two queries with the same heads, and one cached head");
  const int64_t rank = history.getWidth() - shared.width();
  const auto expandsTo = [&](Tensor weight, int64_t width) {
    return !weight.isQuantised() && weight.getShape() == ArrayRef<int64_t>{own.heads(), width, rank};
  };
  const Tensor decoded(getDecoded());
  if (!expandsTo(getKeyWeight(), own.width()) || !expandsTo(getValueWeight(), decoded.width()) ||
      decoded != own.withWidth(decoded.width()).withElement(decoded.getElementType()))
    return emitOpError("needs an unquantised matrix for each head, from a latent of ")
           << rank << " to its key and to its value";
  return expectShape(*this, decoded);
}

LogicalResult RouteOp::verify() {
  const int64_t experts = getType().getExperts();
  const Tensor logits(getLogits());
  if (logits.hasHeads() || logits.width() != experts || (getBias() && Tensor(getBias()).rows() != experts))
    return emitOpError("needs a logit, and any bias, for each of its ") << experts << " experts";
  if (!logits.getElementType().isF32())
    return emitOpError("needs logits of f32");
  if (getTable()) {
    const Tensor table(getTable());
    if (table.getRank() != 2 || table.columns() != getType().getChosen() || !table.getElementType().isF32() ||
        table.isQuantised() || getBias() || getGroups() != 1)
      return emitOpError("needs a table of f32 with ")
             << getType().getChosen() << " columns, and then no bias or groups";
  }
  constexpr int64_t kMaxGroups = 32; // a lane for each
  if (experts % getGroups() != 0 || getGroups() > kMaxGroups || getKeptGroups() > getGroups())
    return emitOpError("cannot keep ") << getKeptGroups() << " of " << getGroups() << " equal groups of " << experts
                                       << " experts";
  const int64_t groupSize = experts / getGroups();
  if (getGroupTop() > groupSize || getType().getChosen() > getKeptGroups() * groupSize)
    return emitOpError("asks for more experts than its groups of ") << groupSize << " hold";
  return success();
}

LogicalResult verifyCombination(Operation *op, Value slots, RoutingType routing, Value residual) {
  const Tensor input(slots);
  if (!input.hasHeads() || input.heads() != routing.getSlots())
    return op->emitOpError("needs an input for each of its ") << routing.getSlots() << " slots";
  if (residual && Tensor(residual).getShape() != Tensor(op->getResult(0)).getShape())
    return op->emitOpError("needs a residual of its result's shape");
  return expectShape(op, activationType(input.getElementType(), input.width()));
}

LogicalResult CombineOp::verify() {
  return verifyCombination(*this, getInput(), getRouting().getType(), getResidual());
}

LogicalResult JoinStreamsOp::verify() {
  const Tensor streams(getStreams());
  const Tensor logits(getLogits());
  if (!streams.hasHeads() || logits.hasHeads() || std::min(logits.width(), Tensor(getBase()).rows()) < streams.heads())
    return emitOpError("needs streams as heads, and a logit and a base for each");
  return expectShape(*this, activationType(streams.getElementType(), streams.width()));
}

LogicalResult StreamMixtureOp::verify() {
  const int64_t streams = Tensor(getType()).heads();
  const Tensor logits(getLogits());
  const int64_t count = streams * (streams + 2);
  if (streams > kMaxStreams)
    return emitOpError("mixes at most ") << kMaxStreams << " streams, not " << streams;
  if (logits.hasHeads() || logits.width() != count || Tensor(getBase()).rows() != count ||
      Tensor(getScale()).rows() != 3)
    return emitOpError("needs 3 scales, and ") << count << " logits and bases";
  return expectShape(*this, activationType(logits.getElementType(), streams, streams + 1));
}

LogicalResult MixStreamsOp::verify() {
  const Tensor streams(getStreams());
  const Tensor branch(getBranch());
  if (!streams.hasHeads() || branch.hasHeads() || branch.width() != streams.width() ||
      Tensor(getMixture()).getShape() != streams.withWidth(streams.heads() + 1).getShape())
    return emitOpError("needs streams as heads, a branch as wide as one, and a weight of each for each stream");
  return expectShape(*this, streams);
}

LogicalResult AllReduceOp::verify() {
  return getType().getElementType().isF32() ? success() : emitOpError("sums f32, not ") << getType().getElementType();
}

LogicalResult AllGatherOp::verify() {
  const Tensor input(getInput());
  const int64_t ranks = optionsOf(*this).getRanks();
  if (std::ssize(getSizes()) != ranks || llvm::min_element(getSizes())[0] < 1 ||
      llvm::max_element(getSizes())[0] != input.width())
    return emitOpError("needs a size for each of ") << ranks << " ranks, from 1 up to a largest of " << input.width();
  return success(succeeded(expectShape(*this, input.withWidth(llvm::sum_of(getSizes())))) &&
                 succeeded(expectSameElement(*this)));
}

LogicalResult SampleOp::verify() {
  return Tensor(getInput()).hasHeads() ? emitOpError("needs an input without heads") : success();
}

} // namespace mlac::model
