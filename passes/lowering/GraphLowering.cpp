// The walk over a graph, and where each value goes.
#include "passes/lowering/GraphLowering.h"

#include "passes/lowering/Sites.h"
#include "support/Arithmetic.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// Where `operand` starts in the concatenation that it is part of.
int64_t startOf(OpOperand &operand) {
  int64_t start = 0;
  for (const Tensor earlier : operand.getOwner()->getOperands().take_front(operand.getOperandNumber()))
    start += earlier.width();
  return start;
}

int64_t rowBytes(Tensor type) {
  return type.heads() * type.width() * (type.isQuantised() ? 1 : bytesOf(type.floatKind()));
}

bool isSamePlace(const View &a, const View &b) { return a.over(b.space) == b; }

} // namespace

GraphLowering::GraphLowering(GraphOp graph, Declarations &declarations, plan::ShortChunksAttr shortChunks)
    : graph(graph), gpu(cuda::architectureNamed(optionsOf(graph).getArch())),
      maxTokens(graph.getMaxTokens().value_or(1)), shortChunks(shortChunks), sizes(graph.getContext()), builder(graph),
      declarations(declarations) {}

LogicalResult GraphLowering::run() {
  const StringAttr name = graph.getSymNameAttr();
  builder.setInsertionPointToEnd(graph->getBlock());
  auto program =
      plan::ProgramOp::create(builder, graph.getLoc(), name, graph.getMaxTokensAttr(), graph.getMaxContextAttr(),
                              shortChunks, graph.getDraftAttr(), /*host=*/nullptr);
  builder.createBlock(&program.getRegion());
  for (Operation &op : *graph.getBody())
    if (failed(noteRows(&op)))
      return failure();
  for (Operation &op : llvm::make_early_inc_range(*graph.getBody()))
    if (failed(lower(&op)))
      return failure();
  return success();
}

LogicalResult GraphLowering::noteRows(Operation *op) {
  auto rule = dyn_cast<RowSpaceRule>(op);
  if (!rule) // a weight has no rows, and `lower` refuses anything else
    return success();
  const std::optional<RowSpace> space = rule.inferRowSpace(spaces);
  if (!space)
    return failure();
  for (const Value result : op->getResults()) {
    if (isActivation(result.getType()) && Tensor(result).isQuantised() && !isa<ConvertOp>(op))
      return op->emitOpError("gives ") << Tensor(result).encoding()
                                       << ", and only a conversion gives a quantised activation";
    spaces[result] = *space;
  }
  return success();
}

AffineExpr GraphLowering::rowCount(RowSpace space) const {
  const AffineExpr piece = sizes.piecePages * kPageTokens;
  return std::array{sizes.tokens, sizes.outputs, sizes.decodeRows, piece, piece}[static_cast<size_t>(space)];
}

LogicalResult GraphLowering::lower(Operation *op) {
  // Weights are packed by the launches that read them, and a routing is worked out by those that need it.
  if (isWeightOp(op) || isa<RouteOp, SampleOp>(op))
    return success();
  currentOp = op;
  if (auto convert = dyn_cast<ConvertOp>(op); convert && Tensor(convert.getType()).isQuantised())
    return lowerRounding(convert);
  const auto always = [](auto lowering) { return [=](auto each) { return lowering(each), success(); }; };
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](AnyLinear linear) -> LogicalResult {
        if (const Tensor weight(linear.getWeight());
            isa<LinearOp>(op) && weight.isQuantised() && weight.coding() != Coding::Int8)
          return op->emitOpError("has a quantised weight and no kernel; run select-kernels first");
        return lowerLinear(linear);
      })
      .Case(
          [&](AttentionOp attention) { return failed(checkCaches(attention)) ? failure() : lowerAttention(attention); })
      .Case([&](CompressOp compress) { return lowerCompress(compress); })
      .Case([&](SelectOp select) { return lowerSelect(select); })
      .Case([&](ExpandingAttentionOp attention) -> LogicalResult {
        if (CacheOp cache = cacheOf(attention.getHistory()); cache.getWindow() != 0 || cache.getTokensPerRow() != 1)
          return op->emitOpError("expands whole contexts, and ")
                 << cache.getSymName() << " keeps only " << (cache.getWindow() != 0 ? "a window" : "compressed rows");
        return lowerExpandingAttention(attention);
      })
      .Case([&](OutputOp output) { return lowerOutput(output); })
      .Case<AllReduceOp, AllGatherOp>(always([&](Operation *collective) { lowerCollective(collective); }))
      .Case<AppendOp>(always([&](AppendOp append) { lowerAppend(append); }))
      .Case<EmbedOp>(always([&](EmbedOp embed) { lowerEmbed(embed); }))
      .Case<StateOp>(always(
          [&](StateOp state) { views.insert({state, statesView(plan::ResultKind::EarlierStates, state.getType())}); }))
      .Case<OutputRowsOp>(always([&](OutputRowsOp rows) { lowerOutputRows(rows); }))
      .Case<DecodeRowsOp>(always([&](DecodeRowsOp rows) { // they come first among the tokens
        views.insert({rows, viewOf(rows.getInput()).over(RowSpace::Decodes)});
      }))
      .Case<ReshapeOp>(always([&](ReshapeOp reshape) { lowerReshape(reshape); }))
      .Case<SliceOp>(
          always([&](SliceOp slice) { views.insert({slice, viewOf(slice.getInput()).from(slice.getFirst())}); }))
      .Case<ConcatOp>(always([&](ConcatOp concat) { lowerConcat(concat); }))
      .Case<ConvertOp, PadOp>(always([&](auto unary) {
        const View output = place(unary);
        copy(viewOf(unary.getInput()), unary.getInput(), output, unary.getType());
      }))
      .Case<NormOp>(always([&](NormOp norm) { lowerNorm(norm); }))
      .Case<LayerNormOp>(always([&](LayerNormOp norm) { lowerLayerNorm(norm); }))
      .Case<RopeOp>(always([&](RopeOp rope) { lowerRope(rope); }))
      .Case<ScaleOp>(always([&](ScaleOp scale) { lowerScale(scale); }))
      .Case<PermuteOp>(always([&](PermuteOp permute) { lowerPermute(permute); }))
      .Case<AddOp>(always([&](AddOp add) { lowerPair(specs::PairOperation::Add, add); }))
      .Case<SwigluOp>(
          always([&](SwigluOp swiglu) { lowerPair(specs::PairOperation::Swiglu, swiglu, swiglu.getLimitAttr()); }))
      .Case<CombineOp>(always([&](CombineOp combine) { lowerCombine(combine); }))
      .Case<StartOp>(always([&](StartOp start) { lowerStart(start); }))
      .Case<WaitOp>(always([&](WaitOp wait) { lowerWait(wait); }))
      .Case<StreamOp>(always([&](StreamOp stream) { lowerStream(stream); }))
      .Case<ReceiveOp>(always([&](ReceiveOp receive) { lowerReceive(receive); }))
      .Case<ReplyOp>(always([&](ReplyOp reply) { keepRows(reply.getSlots(), destination(reply.getSlots())); }))
      .Case<JoinStreamsOp>(always([&](JoinStreamsOp join) { lowerJoinStreams(join); }))
      .Case<StreamMixtureOp>(always([&](StreamMixtureOp mixture) { lowerStreamMixture(mixture); }))
      .Case<MixStreamsOp>(always([&](MixStreamsOp mix) { lowerMixStreams(mix); }))
      .Default([](Operation *other) { return other->emitOpError("cannot stand in a model.graph"); });
}

LogicalResult GraphLowering::lowerRounding(ConvertOp op) {
  return op.emitOpError("gives a quantised activation, which only the cuda target has");
}

Value GraphLowering::buffer(int64_t bytes) { return plan::BufferOp::create(builder, graph.getLoc(), bytes, nullptr); }

Value GraphLowering::packed(Value weight, plan::Layout layout) {
  if (const Value pool = pools.lookup(weight))
    return pool;
  return plan::AddressOp::create(builder, graph.getLoc(),
                                 declarations.weight(weight, layout, graph.getHost()).getSymName());
}

Value GraphLowering::packedVector(Value weight) {
  if (!weight)
    return nullptr;
  if (!Tensor(weight).getElementType().isF32()) {
    OpBuilder inGraph(context());
    inGraph.setInsertionPointAfterValue(weight);
    weight = DecodeOp::create(inGraph, weight.getLoc(), Tensor(weight).withElement(builder.getF32Type()), weight);
  }
  return packed(weight, plan::Layout::Plain);
}

ArrayAttr GraphLowering::label(StringRef layer) {
  layer.consume_back(".weight");
  return builder.getStrArrayAttr({layer});
}

ArrayAttr GraphLowering::labelOfCache(Value history) { return label(history.getDefiningOp<AppendOp>().getCache()); }

plan::LaunchOp GraphLowering::launch(const Call &call) {
  const Location loc = graph.getLoc();
  const auto pointers = [&](ArrayRef<Call::Pointer> list) {
    return llvm::map_to_vector(list, [&](const Call::Pointer &pointer) -> Value {
      const auto [base, bytes] = pointer.spot;
      return bytes == 0 ? base : plan::OffsetOp::create(builder, loc, base, bytes);
    });
  };
  const auto names = [&](ArrayRef<Call::Pointer> list) {
    return builder.getStrArrayAttr(
        llvm::map_to_vector(list, [](const Call::Pointer &pointer) { return pointer.name; }));
  };
  const SmallVector<Value> reads = pointers(call.reads);
  const SmallVector<Value> writes = pointers(call.writes);
  auto op =
      plan::LaunchOp::create(builder, loc, declarations.kernel(call).getSymName(),
                             call.layers ? call.layers : builder.getArrayAttr({}), sizes.leastOf(call.blocks), reads,
                             names(call.reads), writes, names(call.writes), nullptr, nullptr, nullptr, nullptr);
  if (call.site)
    op->setAttr(kSiteName, call.site);
  if (call.routing) {
    op.setRoutedMatrices(call.routing.getExperts());
    op.setPicks(call.routing.getChosen());
  }
  return op;
}

View GraphLowering::allocate(Tensor type, RowSpace space, int64_t rows) {
  const int64_t headStride = roundUp(type.width(), View::kFullAlignment);
  const int64_t stride = type.heads() * headStride;
  return {buffer(rows * stride * bytesOf(type.floatKind())),
          type.getElementType(),
          0,
          stride,
          type.hasHeads() ? headStride : 0,
          specs::kNotCached,
          space};
}

View GraphLowering::cacheView(AppendOp op) {
  View &view = views[op];
  if (!view.base) {
    const Tensor rows(op.getRows());
    const CacheGroups::Place &cache = declarations.caches.placeOf(op);
    view = {.base = plan::CacheOp::create(builder, op.getLoc(), op.getCache(), cache.bytes, cache.offset, cache.group,
                                          cache.tokensPerRow, cache.window),
            .element = cache.element,
            .stride = rows.heads() * cache.headStride,
            .headStride = rows.hasHeads() ? cache.headStride : 0,
            .cacheGroup = cache.group};
  }
  return view;
}

View GraphLowering::logitsView(Tensor type) {
  if (!logits)
    logits = plan::ResultOp::create(builder, graph.getLoc(), plan::ResultKind::Logits, type.width());
  return {logits, type.getElementType(), 0, type.width(), 0, specs::kNotCached, RowSpace::Outputs};
}

View GraphLowering::statesView(plan::ResultKind kind, Tensor type) {
  return {plan::ResultOp::create(builder, graph.getLoc(), kind, type.width()), type.getElementType(), 0, type.width()};
}

/// A value that is only concatenated, cached or returned goes straight there. A collective works in place, on whole
/// rows.
View GraphLowering::destination(Value value) {
  if (const auto found = destinations.find(value); found != destinations.end())
    return found->second;
  const Tensor type(value);
  const auto choose = [&] {
    for (Operation *user : value.getUsers())
      if (auto output = dyn_cast<OutputOp>(user))
        return output.getLogits() == value ? logitsView(type) : statesView(plan::ResultKind::States, type);
    Operation *user = value.hasOneUse() ? *value.user_begin() : nullptr;
    if (isa_and_present<AllReduceOp, AllGatherOp>(user))
      return destination(user->getResult(0));
    if (isa<AllReduceOp, AllGatherOp>(value.getDefiningOp()))
      return allocate(type, spaces.lookup(value));
    if (auto append = dyn_cast_if_present<AppendOp>(user); append && !codesOf(append).exists)
      return cacheView(append);
    if (auto concat = dyn_cast_if_present<ConcatOp>(user); concat && concat.getType().getRank() == type.getRank())
      return destination(concat).from(startOf(*value.use_begin()));
    if (auto attention = dyn_cast_if_present<ExpandingAttentionOp>(user); attention && attention.getDecoded() == value)
      return destination(attention).over(RowSpace::Decodes);
    return allocate(type, spaces.lookup(value));
  };
  const View view = choose();
  destinations.insert({value, view});
  return view;
}

View GraphLowering::place(Value result) {
  const View view = destination(result);
  views.insert({result, view});
  return view;
}

View GraphLowering::alignedView(Value value, Type element) {
  const View view = viewOf(value);
  if (view.element == element && view.alignment() == View::kFullAlignment)
    return view;
  const View aligned = allocate(Tensor(value).withElement(element), view.space);
  copy(view, value, aligned, value);
  return aligned;
}

void GraphLowering::keepRows(Value value, const View &to) {
  if (const View from = viewOf(value); !isSamePlace(from, to))
    copy(from, value, to.over(from.space), value);
}

void GraphLowering::lowerReshape(ReshapeOp op) {
  const Tensor from(op.getInput());
  const Tensor to(op.getType());
  View view = viewOf(op.getInput());
  if (from.heads() > 1 && view.headStride != from.width()) {
    View joined = allocate(activationType(from.getElementType(), from.heads() * from.width()), view.space);
    joined.headStride = from.width();
    copy(view, from, joined, from);
    view = joined;
  }
  view.headStride = to.hasHeads() ? to.width() : 0;
  views.insert({op, view});
}

void GraphLowering::lowerConcat(ConcatOp op) {
  const View whole = place(op);
  for (OpOperand &input : op->getOpOperands()) {
    const Tensor type(input.get());
    const View part = whole.from(startOf(input));
    if (!isSamePlace(viewOf(input.get()), part))
      copy(viewOf(input.get()), type, part, Tensor(op.getType()).withWidth(type.width()));
  }
}

void GraphLowering::lowerCollective(Operation *op) {
  const Tensor type(op->getResult(0));
  const View view = place(op->getResult(0));
  keepRows(op->getOperand(0), view);
  // Each head counts as a row.
  const AffineMap rows = sizes.leastOf({rowCount(view.space) * type.heads()});
  const int64_t elementBytes = bytesOf(type.floatKind());
  const int64_t stride = view.stride / type.heads() * elementBytes;
  if (auto gather = dyn_cast<AllGatherOp>(op))
    plan::AllGatherOp::create(
        builder, op->getLoc(), view.base, rows, stride,
        llvm::map_to_vector(gather.getSizes(), [&](int64_t size) { return size * elementBytes; }));
  else
    plan::AllReduceOp::create(builder, op->getLoc(), view.base, rows, stride);
}

LogicalResult GraphLowering::lowerOutput(OutputOp op) {
  const Tensor type(op.getLogits());
  for (EmbedOp embed : graph.getOps<EmbedOp>())
    if (Tensor(embed.getTable()).rows() < type.width())
      return embed.emitOpError("needs a row for each of the ") << type.width() << " token ids that have logits";
  keepRows(op.getLogits(), logitsView(type));
  if (const Value state = op.getState())
    keepRows(state, destination(state));

  const Value scores = op.getChoices().getDefiningOp<SampleOp>().getInput();
  const Value tokens = plan::ResultOp::create(builder, op.getLoc(), plan::ResultKind::NextTokens, 1);
  Call sample = call(specs::SampleSpec{.width = Tensor(scores).width(), .input = viewOf(scores)},
                     {.input = viewOf(scores), .output = tokens});
  sample.work = {SampleOp::getOperationName().str(), WorkRows::Outputs, rowBytes(scores)};
  sample.blocks = {sizes.outputs};
  launch(sample);
  if (optionsOf(graph).getTarget() == Target::Cuda) {
    Call redraw = call(specs::RedrawSpec{.lanes = specs::commonDivisor(type.width(), 4)}, {});
    redraw.work = sample.work;
    declarations.kernel(redraw);
  }
  return success();
}

void GraphLowering::describeProduct(Call &call, Tensor weight, const View &output) {
  call.name += ("_" + Twine(weight.columns()) + "x" + Twine(weight.rows())).str();
  call.work.rows = static_cast<WorkRows>(std::min(output.space, RowSpace::Piece));
  call.work.rowBytes = (weight.columns() + weight.matrices() * weight.rows()) * output.elementBytes();
  call.work.rowOperations = 2 * weight.getNumElements();
}

GraphLowering::LinearEnd GraphLowering::endOf(AnyLinear op) {
  return {.epilogue = {.gated = op.getGated(),
                       .hasBias = static_cast<bool>(op.getBias()),
                       .limit = limitOf(op.getLimitAttr())},
          .bias = packedVector(op.getBias()),
          .residual = viewOf(op.getResidual()),
          .output = place(op.getOutput())};
}

void GraphLowering::launchLinear(Call call, AnyLinear op) {
  describeProduct(call, op.getWeight(), viewOf(op.getOutput()));
  call.layers = op.getLayers();
  call.name.insert(0, op->getName().stripDialect().drop_back(strlen("linear")));
  call.work.rowBytes = rowBytes(op.getInput()) + rowBytes(op.getOutput()) * (op.getResidual() ? 2 : 1);
  if (op.getRouting()) {
    call.routing = op.getRouting().getType();
    call.work.rowOperations = call.work.rowOperations / call.routing.getMatrices() * call.routing.getSlots();
  }
  launch(call);
}

const specs::Optional<specs::RowCodes> &GraphLowering::codesOf(Value history) const {
  return declarations.caches.placeOf(history.getDefiningOp<AppendOp>()).codes;
}

specs::AttentionShape GraphLowering::shapeOf(AttentionOp op) const {
  const Tensor query(op.getQuery());
  return {.heads = query.heads(),
          .cachedHeads = op.getHistory().getType().getHeads(),
          .keyWidth = query.width(),
          .valueOffset = op.getValueOffset(),
          .valueWidth = Tensor(op.getType()).width(),
          .window = op.listsKeys() ? 0 : cacheOf(op.getHistory()).getWindow(),
          .codes = codesOf(op.getHistory())};
}

void GraphLowering::describeAttention(Call &call, AttentionOp op, const specs::KeyList &list) {
  call.layers = labelOfCache(op.getHistory());
  const Tensor result(op.getType());
  call.work.rowBytes = rowBytes(op.getQuery()) + rowBytes(result);
  const Tensor rows(op.getHistory().getDefiningOp<AppendOp>().getRows());
  const auto &codes = codesOf(op.getHistory());
  call.work.keyBytes = codes.exists ? rows.heads() * codes.bytes() : rowBytes(rows);
  call.work.pairOperations = 2 * result.heads() * (Tensor(op.getQuery()).width() + result.width());
  call.work.window = cacheOf(op.getHistory()).getWindow();
  if (list.tokensPerRow == 0)
    return;
  // A recent window counts as always full, and a row is shared out among its tokens.
  const int64_t recent = op.getRecent() ? cacheOf(op.getRecent()).getWindow() : 0;
  call.work.rowBytes += recent * call.work.keyBytes;
  call.work.rowOperations = recent * call.work.pairOperations;
  call.work.keyBytes /= list.tokensPerRow;
  call.work.pairOperations /= list.tokensPerRow;
  call.work.window = list.selected * list.tokensPerRow;
}

AffineExpr GraphLowering::onlyUpTo(int64_t most, AffineExpr rows) const {
  const int64_t span = std::max(most, maxTokens) + 1;
  const AffineExpr hasMore = (rows + (span - most - 1)).floorDiv(span);
  return (rows.ceilDiv(span) - hasMore) * std::numeric_limits<int>::max();
}

} // namespace mlac
