#include "frontends/blocks/GraphBuilder.h"

#include "dialects/model/Linear.h"
#include "frontends/DraftNote.h"
#include "frontends/checkpoint/DeclaredWeights.h"
#include "frontends/checkpoint/UnusedTensors.h"
#include "support/Error.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

GraphBuilder::GraphBuilder(ModuleOp module, const Quantisation &quantisation, const WeightReader *weights,
                           WeightTest isStored)
    : quantisation(quantisation), weights(weights), isStored(std::move(isStored)),
      builder(OpBuilder::atBlockEnd(module.getBody())), graph(create<GraphOp>("forward", nullptr, nullptr)) {
  builder.createBlock(&graph.getRegion());
}

WeightFormat GraphBuilder::formatOf(const WeightName &weight, Role role) const {
  if (!weights)
    return role == Role::Projection ? quantisation.projectionFormat(weight) : quantisation.floatFormat();
  const WeightFormat stored = weights->formatOf(weight);
  return role == Role::Table && stored.group != 0 ? WeightFormat{FloatKind::F32} : stored;
}

Value GraphBuilder::declare(const std::string &name, ArrayRef<int64_t> shape, WeightFormat format) {
  if (llvm::any_of(shape, [](int64_t size) { return size > Config::kMaxSize; }))
    fail("the config gives ", name, " a dimension past the limit of ", Config::kMaxSize);
  WeightOp &weight = declared[name];
  const Tensor type = RankedTensorType::get(shape, floatType(builder, format.element),
                                            encodingOf(context(), format.coding, format.group));
  if (!weight) {
    OpBuilder beforeGraph(graph);
    weight = WeightOp::create(beforeGraph, graph.getLoc(), name, type, /*input_order=*/nullptr);
  }
  return create<LoadOp>(weight.getType(), name);
}

void GraphBuilder::spareTensors(StringRef glob) { mlac::spareTensors(graph->getParentOfType<ModuleOp>(), glob); }

int64_t GraphBuilder::maxContext() const {
  return graph->getParentOp()->getAttrOfType<IntegerAttr>(kMaxContextName).getInt();
}

void GraphBuilder::limitContext(int64_t tokens, StringRef key) {
  Operation *module = graph->getParentOp();
  if (tokens >= maxContext())
    return;
  emitWarning(graph.getLoc(), mlac::concat("the context is limited to ", tokens, " tokens, the config's ", key.str(),
                                           ". Beyond that the model attends in a way that mlac lacks"));
  module->setAttr(kMaxContextName, builder.getI64IntegerAttr(tokens));
  module->setAttr(kContextKeyName, builder.getStringAttr(key));
}

RopeSettings GraphBuilder::readRope(const Config &config, int64_t width) {
  RopeSettings rope = mlac::readRope(config, width, readMaxContext(config));
  if (rope.validContext)
    limitContext(*rope.validContext, "original_max_position_embeddings");
  return rope;
}

Value GraphBuilder::vector(const std::string &name, int64_t size) {
  return declare(name, {size}, formatOf({name, size, std::nullopt}, Role::Table));
}

Value GraphBuilder::preciseTensor(const std::string &name, ArrayRef<int64_t> shape) {
  return declare(name, shape, {FloatKind::F32});
}

Value GraphBuilder::frequenciesOf(const RopeSettings &settings) {
  const auto type = RankedTensorType::get({std::ssize(settings.frequencies)}, builder.getF32Type());
  return create<ConstantOp>(type, builder.getDenseF32ArrayAttr(settings.frequencies));
}

Value GraphBuilder::matrix(const std::string &layer, int64_t rows, int64_t columns, Role role) {
  const std::string name = layer + ".weight";
  return declare(name, {rows, columns}, formatOf({name, rows, columns}, role));
}

Value GraphBuilder::stack(const std::string &layer, int64_t count, int64_t rows, int64_t columns) {
  const std::string name = layer + ".weight";
  const auto formatAt = [&](int64_t index) {
    return formatOf({nameInStack(name, index), rows, columns}, Role::Projection);
  };
  // One kernel serves the whole stack. Experts whose formats differ meet in f32, which holds any of them exactly.
  const WeightFormat first = formatAt(0);
  const bool isUniform =
      llvm::all_of(llvm::seq<int64_t>(1, count), [&](int64_t index) { return formatAt(index) == first; });
  if (!isUniform)
    emitWarning(graph.getLoc()) << layer
                                << ": the experts are stored in different formats, so all of them run unquantised";
  return declare(name, {count, rows, columns}, isUniform ? first : WeightFormat{FloatKind::F32});
}

/// The input in the order of an act-order weight's columns. Linears of one input usually have one order, and can then
/// share this, and be joined.
Value GraphBuilder::permuteFor(Value weight, Value input, Value routing) {
  const Tensor type(weight);
  WeightOp declaration = declared[weight.getDefiningOp<LoadOp>().getWeight()];
  if (!type.isQuantised() || (weights ? haveSameOrder(*weights, declaration, "")
                                      : !quantisation.hasActOrder(weightNamed(declaration.getSymName(), type, 0))))
    return input;
  PermuteOp &permute = permuted[{input, routing}];
  const auto orderName = [&] { return permute.getOrder().getDefiningOp<LoadOp>().getWeight(); };
  if (!permute || (weights && !haveSameOrder(*weights, declaration, orderName()))) {
    const std::string name = WeightName{declaration.getSymName().str(), 0, {}}.sibling(WeightReader::kInputOrder);
    const Value order = declare(name, type.withRows(1).getShape(), {FloatKind::F32});
    const Tensor result =
        routing ? activationType(builder.getF32Type(), cast<RoutingType>(routing.getType()).getSlots(), type.columns())
                : Tensor(input);
    permute = create<PermuteOp>(result, input, order, routing);
  }
  declaration.setInputOrder(orderName());
  return permute;
}

Value GraphBuilder::linear(const std::string &layer, Value input, Value weight, Value routing, Value bias) {
  Linear linear(builder.getStrArrayAttr({layer}), permuteFor(weight, input, routing), weight);
  linear.routing = routing;
  linear.bias = bias;
  return linear.build(builder, builder.getUnknownLoc()).getOutput();
}

Value GraphBuilder::embed(const std::string &layer, int64_t vocabulary, int64_t width) {
  return create<EmbedOp>(activationType(builder.getF32Type(), width), matrix(layer, vocabulary, width, Role::Table));
}

Value GraphBuilder::norm(const std::string &layer, Value input, double epsilon) {
  return create<NormOp>(input.getType(), input, vector(layer + ".weight", Tensor(input).width()), f32(epsilon));
}

Value GraphBuilder::weightlessNorm(Value input, double epsilon) {
  const auto type = RankedTensorType::get({Tensor(input).width()}, builder.getF32Type());
  return create<NormOp>(input.getType(), input, create<ConstantOp>(type, builder.getDenseF32ArrayAttr({1})),
                        f32(epsilon));
}

Value GraphBuilder::layerNorm(const std::string &layer, Value input, double epsilon) {
  const Value weight = vector(layer + ".weight", Tensor(input).width());
  return create<LayerNormOp>(input.getType(), input, weight, vector(layer + ".bias", Tensor(input).width()),
                             f32(epsilon));
}

Value GraphBuilder::plainProjection(const std::string &layer, Value input, int64_t width) {
  return linear(layer, input, matrix(layer, width, Tensor(input).width(), Role::Plain));
}

Value GraphBuilder::projectionForEachHead(const std::string &layer, Value input, int64_t width) {
  const Tensor heads(input);
  const Value whole = matrix(layer, heads.heads() * width, heads.width(), Role::Projection);
  const auto type = RankedTensorType::get({heads.heads(), width, heads.width()}, Tensor(whole).getElementType(),
                                          Tensor(whole).getEncoding());
  const Value stack = create<SplitOp>(type, Axis::Rows, whole);
  return Linear(builder.getStrArrayAttr({layer}), permuteFor(whole, input, {}), stack)
      .build(builder, builder.getUnknownLoc())
      .getOutput();
}

Value GraphBuilder::projection(const std::string &layer, Value input, int64_t width, bool hasBias) {
  const Value weight = matrix(layer, width, Tensor(input).width(), Role::Projection);
  return linear(layer, input, weight, {}, hasBias ? vector(layer + ".bias", width) : Value());
}

Value GraphBuilder::mlp(const std::string &layer, Value input, const MlpShape &shape, Value routing) {
  const auto project = [&](const char *name, Value from, int64_t to) {
    if (!routing)
      return projection(layer + name, from, to, shape.hasBias);
    const int64_t experts = cast<RoutingType>(routing.getType()).getExperts();
    return linear(layer + name, from, stack(layer + name, experts, to, Tensor(from).width()), routing);
  };
  const Value gate = project(shape.names.gate, input, shape.width);
  const Value up = project(shape.names.up, input, shape.width);
  const Value hidden = create<SwigluOp>(gate.getType(), gate, up, shape.limit > 0 ? f32(shape.limit) : nullptr);
  const Value down = project(shape.names.down, hidden, Tensor(input).width());
  return routing ? create<CombineOp>(input.getType(), down, routing, Value()) : down;
}

Value GraphBuilder::routerLogits(const std::string &layer, Value input, int64_t experts) {
  return preciseLinear(layer, input, matrix(layer, experts, Tensor(input).width(), Role::Table));
}

Value GraphBuilder::preciseLinear(const std::string &layer, Value input, Value weight) {
  const Value logits = linear(layer, input, weight);
  logits.getDefiningOp<LinearOp>().setPrecise(true);
  return logits;
}

Value GraphBuilder::outputRows(Value stream) { return create<OutputRowsOp>(stream.getType(), stream); }

void GraphBuilder::finish(Value rows, const std::string &weightLayer, int64_t vocabulary) {
  const Value logits = linear("lm_head", rows, matrix(weightLayer, vocabulary, Tensor(rows).width(), Role::Plain));
  const Value choices = create<SampleOp>(RankedTensorType::get({ShapedType::kDynamic}, builder.getI32Type()), logits);
  create<OutputOp>(logits, choices, /*state=*/Value());
}

/// `state` is the graph's last op so far, and so has come behind its end.
void GraphBuilder::keepState(GraphOp in, Value state) {
  OutputOp output = *in.getOps<OutputOp>().begin();
  output->moveBefore(in.getBody(), in.getBody()->end());
  output.getStateMutable().assign(state);
}

void GraphBuilder::addDraft(const std::string &layer, int64_t stateWidth, function_ref<Value()> modelState,
                            function_ref<Value(Value state)> build) {
  auto module = graph->getParentOfType<ModuleOp>();
  if (!weights)
    return DraftNote{layer, "a config alone does not show that the checkpoint holds it"}.addTo(module);
  DenseSet<Operation *> modelOps;
  for (Operation &op : *module.getBody())
    modelOps.insert(&op);

  builder.setInsertionPointAfter(graph);
  auto draft = create<GraphOp>("draft", nullptr, nullptr, /*draft=*/true);
  builder.createBlock(&draft.getRegion());
  try {
    keepState(draft, build(create<StateOp>(activationType(builder.getF32Type(), stateWidth))));
    for (const WeightOp weight : module.getOps<WeightOp>())
      if (!modelOps.contains(weight))
        checkDeclaredWeight(weight, *weights);
  } catch (const Error &error) {
    for (Operation &op : llvm::make_early_inc_range(*module.getBody()))
      if (!modelOps.contains(&op))
        op.erase();
    // The rest of the message is advice for a model that cannot do without the tensor.
    StringRef reason = error.what();
    reason.consume_front(weights->origin() + ": ");
    return DraftNote{layer, reason.split(". ").first.str()}.addTo(module);
  }
  builder.setInsertionPointToEnd(graph.getBody());
  keepState(graph, modelState());
  DraftNote{layer}.addTo(module);
}

Value GraphBuilder::scale(Value input, double factor) {
  return factor == 1 ? input : create<ScaleOp>(input.getType(), input, f32(factor));
}

Value GraphBuilder::add(Value left, Value right) { return create<AddOp>(left.getType(), left, right); }

Value GraphBuilder::slice(Value input, int64_t first, int64_t width) {
  return create<SliceOp>(Tensor(input).withWidth(width), input, first);
}

Value GraphBuilder::concat(ArrayRef<Value> inputs) {
  int64_t width = 0;
  for (const Tensor input : inputs)
    width += input.width();
  return create<ConcatOp>(Tensor(inputs.front()).withWidth(width), inputs);
}

Value GraphBuilder::splitHeads(Value input, int64_t heads) {
  return create<ReshapeOp>(
      activationType(builder.getF32Type(), heads, Tensor(input).heads() * Tensor(input).width() / heads), input);
}

Value GraphBuilder::joinHeads(Value input) {
  return create<ReshapeOp>(activationType(builder.getF32Type(), Tensor(input).heads() * Tensor(input).width()), input);
}

Value GraphBuilder::rope(Value input, const RopeSettings &settings, Pairing pairing) {
  return create<RopeOp>(input.getType(), pairing, input, frequenciesOf(settings), llvm::APFloat(settings.amplitude));
}

Value GraphBuilder::partialRope(Value input, int64_t first, const RopeSettings &settings, Pairing pairing) {
  const int64_t end = first + 2 * std::ssize(settings.frequencies);
  SmallVector<Value> parts;
  if (first > 0)
    parts.push_back(slice(input, 0, first));
  parts.push_back(rope(slice(input, first, end - first), settings, pairing));
  if (const int64_t rest = Tensor(input).width() - end; rest > 0)
    parts.push_back(slice(input, end, rest));
  return concat(parts);
}

Value GraphBuilder::cache(const std::string &name, Value rows, int64_t window, int64_t tokensPerRow) {
  // The caches come first in the module, where a search for one ends soon.
  OpBuilder atTop = OpBuilder::atBlockBegin(graph->getBlock());
  if (lastCache)
    atTop.setInsertionPointAfter(lastCache);
  lastCache = CacheOp::create(atTop, graph.getLoc(), name, tokensPerRow, window < maxContext() ? window : 0,
                              /*encoding=*/nullptr);
  return create<AppendOp>(HistoryType::get(context(), Tensor(rows).heads(), Tensor(rows).width()), name, rows);
}

Value GraphBuilder::attention(Value query, const Keys &keys, int64_t valueOffset, double scale) {
  const int64_t rowWidth = cast<HistoryType>(keys.history.getType()).getWidth();
  return create<AttentionOp>(Tensor(query).withWidth(rowWidth - valueOffset), query, keys.history, keys.selection,
                             keys.recent, keys.sinks, f32(scale).getValue(), valueOffset);
}

} // namespace mlac
