// The ops that work row by row, and routing. Both targets have kernels for the same specs.
#include "passes/lowering/GraphLowering.h"

using namespace mlir;
using namespace mlac::model;
using namespace mlac::specs;

namespace mlac {

template <class Spec>
Call GraphLowering::rowCall(Spec spec, const Operands<Spec> &operands, Tensor type, RowSpace space) {
  // A thread takes up to four neighbours, where every operand keeps them aligned.
  int64_t lanes = std::gcd(type.width(), 4);
  int64_t entryBytes = 0;
  plan::forEachField(spec, [&]<class Field>(const plan::FieldName &, const Field &field) {
    if constexpr (std::is_base_of_v<RowLayout, Field>) {
      if constexpr (plan::kIsOptional<Field>)
        if (!field.exists)
          return;
      lanes = std::gcd(lanes, field.align);
      entryBytes += field.element == Element::F32 ? 4 : 2;
    }
  });
  if constexpr (requires { spec.inputWidth; })
    lanes = std::gcd(lanes, spec.inputWidth);
  spec.grid = {space, type.heads(), type.width()};
  if (gpu) {
    spec.grid.lanes = lanes;
    const bool isAmongMatvecs = maxTokens <= MatvecSpec::kMostTokens;
    // A few tokens wait for their sines, so each thread works out just one, or two where a warp must norm a head.
    if constexpr (std::is_same_v<Spec, RopeSpec>)
      if (isAmongMatvecs)
        spec.grid.lanes = spec.normsFirst ? 2 : 1;
    spec.grid.threads = isAmongMatvecs ? MatvecSpec::threads() : 256; // so that the two can share a launch
  }
  Call made = call(spec, operands);
  made.blocks = {gpu ? spec.grid.blocks(rowCount(space), headThreadsOf(spec)) : rowCount(space)};
  made.work.rows = static_cast<WorkRows>(space);
  made.work.rowBytes = type.heads() * type.width() * entryBytes;
  return made;
}

/// An input without heads has a head stride of 0, and so repeats. A narrower one is followed by zeros.
Call GraphLowering::copyCall(const View &from, int64_t fromWidth, const View &to, Tensor toType, Gather gather) {
  return rowCall(CopySpec{.input = from, .output = to, .inputWidth = fromWidth, .gather = gather},
                 {.input = from, .output = to}, toType, to.space);
}

void GraphLowering::copy(const View &from, Tensor fromType, const View &to, Tensor toType) {
  launch(copyCall(from, fromType.width(), to, toType, Gather::SameRow));
}

void GraphLowering::lowerAppend(AppendOp op) {
  const View output = cacheView(op);
  const CacheGroups::Place &cache = declarations.caches.placeOf(op);
  if (!cache.codes.exists)
    return keepRows(op.getRows(), output);
  const Tensor type(op.getRows());
  const View input = gpu ? alignedView(op.getRows(), type.getElementType()) : viewOf(op.getRows());
  Call encode = rowCall(
      EncodeRowsSpec{.codes = cache.codes, .tokensPerRow = cache.tokensPerRow, .input = input, .output = output},
      {.input = input, .output = output}, type, RowSpace::Tokens);
  encode.layers = labelOfCache(op);
  encode.work.rowBytes = type.heads() * type.width() * input.elementBytes() + cache.bytes;
  launch(encode);
}

void GraphLowering::lowerEmbed(EmbedOp op) {
  const Tensor table(op.getTable());
  const View rows = {packed(op.getTable(), plan::Layout::Plain), table.getElementType(), 0, table.columns()};
  Call embed = copyCall(rows, table.columns(), place(op), op.getType(), Gather::ByTokenId);
  embed.name = "embed";
  embed.layers = label(sourceOf(op.getTable()));
  launch(embed);
}

void GraphLowering::lowerOutputRows(OutputRowsOp op) {
  const View input = viewOf(op.getInput());
  if (maxTokens == 1 && input.element == op.getType().getElementType()) { // the only row is the one
    views.insert({op, input.over(RowSpace::Outputs)});
    return;
  }
  Call gather = copyCall(input, Tensor(op.getType()).width(), place(op), op.getType(), Gather::ByOutputRow);
  gather.name = "output_rows";
  launch(gather);
}

std::optional<Call> GraphLowering::sumWithNorm(Value result, const View &parts, int64_t count, Value weights,
                                               const View &residual) {
  NormOp norm;
  for (Operation *user : result.getUsers())
    if (isa<NormOp>(user) && (!norm || user->isBeforeInBlock(norm)))
      norm = cast<NormOp>(user);
  const Tensor type(result);
  if (!gpu || !norm || !residual.base || type.width() % 4 != 0 || type.width() > SumNormSpec::kMaxWidth)
    return std::nullopt;
  const View sum = viewOf(result);
  if (llvm::any_of(std::array{parts, residual, sum, destination(norm)},
                   [](const View &view) { return view.alignment() % 4 != 0; }))
    return std::nullopt;
  const View output = place(norm);
  Call both = call(SumNormSpec{.width = type.width(),
                               .parts = count,
                               .isWeighted = static_cast<bool>(weights),
                               .epsilon = norm.getEpsilon().convertToFloat(),
                               .input = parts,
                               .residual = residual,
                               .sum = sum,
                               .output = output},
                   {.input = parts,
                    .residual = residual,
                    .slotWeights = weights,
                    .norm = packedVector(norm.getWeight()),
                    .sum = sum,
                    .output = output});
  both.layers = label(sourceOf(norm.getWeight()));
  both.work.rows = static_cast<WorkRows>(sum.space);
  both.work.rowBytes = type.width() * (count * parts.elementBytes() + 2 * sum.elementBytes() + output.elementBytes());
  both.blocks = {rowCount(sum.space)};
  return both;
}

bool GraphLowering::isLeftToRope(NormOp op) {
  auto rope = op->hasOneUse() ? dyn_cast<RopeOp>(*op->user_begin()) : nullptr;
  const int64_t width = Tensor(op.getType()).width();
  return gpu && rope && width % 8 == 0 && 4 * kWarpLanes % width == 0 && viewOf(op.getInput()).alignment() % 4 == 0 &&
         destination(rope).alignment() % 4 == 0;
}

void GraphLowering::lowerNorm(NormOp op) {
  if (views.contains(op) || isLeftToRope(op)) // the first where the sum before it has done its work
    return;
  const View input = viewOf(op.getInput());
  const View output = place(op);
  Call norm =
      rowCall(NormSpec{.input = input, .output = output, .epsilon = op.getEpsilon().convertToFloat()},
              {.input = input, .norm = packedVector(op.getWeight()), .output = output}, op.getType(), output.space);
  norm.layers = label(sourceOf(op.getWeight()));
  launch(norm);
}

void GraphLowering::lowerLayerNorm(LayerNormOp op) {
  const View input = viewOf(op.getInput());
  const View output = place(op);
  Call norm = rowCall(
      LayerNormSpec{.input = input, .output = output, .epsilon = op.getEpsilon().convertToFloat()},
      {.input = input, .norm = packedVector(op.getWeight()), .bias = packedVector(op.getBias()), .output = output},
      op.getType(), output.space);
  norm.layers = label(sourceOf(op.getWeight()));
  launch(norm);
}

void GraphLowering::lowerRope(RopeOp op) {
  auto norm = views.contains(op.getInput()) ? nullptr : op.getInput().getDefiningOp<NormOp>();
  const View input = viewOf(norm ? norm.getInput() : op.getInput());
  const View output = place(op);
  const RopeSpec spec = {.input = input,
                         .output = output,
                         .adjacent = op.getPairing() == Pairing::Adjacent,
                         .amplitude = op.getAmplitude().convertToFloat(),
                         .normsFirst = static_cast<bool>(norm),
                         .epsilon = norm ? norm.getEpsilon().convertToFloat() : 0};
  launch(rowCall(spec,
                 {.input = input,
                  .frequencies = packedVector(op.getFrequencies()),
                  .norm = norm ? packedVector(norm.getWeight()) : nullptr,
                  .output = output},
                 op.getType(), RowSpace::Tokens));
}

void GraphLowering::lowerScale(ScaleOp op) {
  const View input = viewOf(op.getInput());
  const View output = place(op);
  launch(rowCall(ScaleSpec{.input = input, .output = output, .factor = op.getFactor().convertToFloat()},
                 {.input = input, .output = output}, op.getType(), output.space));
}

void GraphLowering::lowerPermute(PermuteOp op) {
  const View input = viewOf(op.getInput());
  const View output = place(op);
  const Value experts = op.getRouting() ? routesOf(op.getRouting()).experts : nullptr;
  Call permute = rowCall(
      PermuteSpec{.input = input, .output = output, .routed = static_cast<bool>(experts)},
      {.slotExperts = experts, .input = input, .order = packed(op.getOrder(), plan::Layout::Plain), .output = output},
      op.getType(), output.space);
  permute.layers = label(sourceOf(op.getOrder()));
  launch(permute);
}

void GraphLowering::lowerPair(PairOperation operation, Operation *op, FloatAttr limit) {
  const View left = viewOf(op->getOperand(0));
  const View right = viewOf(op->getOperand(1));
  const View output = place(op->getResult(0));
  Call pair = rowCall(
      PairwiseSpec{.left = left, .right = right, .output = output, .operation = operation, .limit = limitOf(limit)},
      {.left = left, .right = right, .output = output}, op->getResult(0), output.space);
  pair.name = op->getName().stripDialect();
  launch(pair);
}

void GraphLowering::lowerCombine(CombineOp op) {
  const View input = viewOf(op.getInput());
  const View residual = viewOf(op.getResidual());
  const View output = place(op);
  const int64_t slots = op.getRouting().getType().getSlots();
  if (const std::optional<Call> both = sumWithNorm(op, input, slots, routesOf(op.getRouting()).weights, residual)) {
    launch(*both);
    return;
  }
  Call combine = rowCall(
      CombineSpec{.input = input, .output = output, .residual = residual, .slots = slots},
      {.input = input, .slotWeights = routesOf(op.getRouting()).weights, .residual = residual, .output = output},
      op.getType(), RowSpace::Tokens);
  combine.work.rowBytes += (slots - 1) * Tensor(op.getType()).width() * input.elementBytes();
  launch(combine);
}

void GraphLowering::lowerJoinStreams(JoinStreamsOp op) {
  const View input = viewOf(op.getStreams());
  const View logits = viewOf(op.getLogits());
  const View output = place(op);
  const JoinStreamsSpec spec = {.input = input,
                                .logits = logits,
                                .output = output,
                                .streams = Tensor(op.getStreams()).heads(),
                                .epsilon = op.getEpsilon().convertToFloat()};
  Call join = rowCall(spec,
                      {.input = input,
                       .logits = logits,
                       .scale = packedVector(op.getScale()),
                       .base = packedVector(op.getBase()),
                       .output = output},
                      op.getType(), output.space);
  join.work.rowBytes = (spec.streams + 1) * Tensor(op.getType()).width() * input.elementBytes();
  launch(join);
}

void GraphLowering::lowerStreamMixture(StreamMixtureOp op) {
  const View logits = viewOf(op.getLogits());
  const View output = place(op);
  const StreamMixtureSpec spec = {.logits = logits,
                                  .output = output,
                                  .iterations = op.getIterations(),
                                  .epsilon = op.getEpsilon().convertToFloat()};
  launch(rowCall(
      spec,
      {.logits = logits, .scale = packedVector(op.getScale()), .base = packedVector(op.getBase()), .output = output},
      activationType(output.element, Tensor(op.getType()).heads()), output.space));
}

void GraphLowering::lowerMixStreams(MixStreamsOp op) {
  const Tensor type(op.getType());
  const View input = viewOf(op.getStreams());
  const View branch = viewOf(op.getBranch());
  const View mixture = viewOf(op.getMixture());
  const View output = place(op);
  Call mix = rowCall(
      MixStreamsSpec{.input = input, .branch = branch, .mixture = mixture, .output = output, .streams = type.heads()},
      {.input = input, .branch = branch, .mixture = mixture, .output = output}, op.getBranch(), output.space);
  mix.work.rowBytes = (2 * type.heads() + 1) * type.width() * input.elementBytes();
  launch(mix);
}

GraphLowering::Route GraphLowering::routeOf(Value routing) {
  if (!routing)
    return {};
  auto op = routing.getDefiningOp<RouteOp>();
  const RoutingType type = op.getType();
  const RoutingRule rule = {.experts = type.getExperts(),
                            .chosen = type.getChosen(),
                            .shared = type.getShared(),
                            .groups = op.getGroups(),
                            .keptGroups = op.getKeptGroups(),
                            .groupTop = op.getGroupTop(),
                            .score = op.getScoring() == Scoring::Softmax   ? ExpertScore::Softmax
                                     : op.getScoring() == Scoring::Sigmoid ? ExpertScore::Sigmoid
                                                                           : ExpertScore::SqrtSoftplus,
                            .hasBias = static_cast<bool>(op.getBias()),
                            .normalise = op.getNormalise(),
                            .tableRows = op.getTable() ? Tensor(op.getTable()).rows() : 0,
                            .scale = op.getScale().convertToFloat()};
  return {present(rule), viewOf(op.getLogits()), packedVector(op.getBias()), packedVector(op.getTable())};
}

GraphLowering::Routes GraphLowering::routesOf(Value routing) {
  if (const auto found = routes.find(routing); found != routes.end())
    return found->second;
  const int64_t rowBytes = 4 * cast<RoutingType>(routing.getType()).getSlots();
  const Routes made = allocateRoutes(routing);
  const auto [rule, logits, bias, table] = routeOf(routing);
  Call route = call(
      RouteSpec{.rule = rule, .logits = logits},
      {.logits = logits, .rankBias = bias, .table = table, .slotExperts = made.experts, .slotWeights = made.weights});
  route.work = {RouteOp::getOperationName().str(), WorkRows::Tokens, 4 * rule.experts + 2 * rowBytes};
  route.blocks = {gpu ? RouteSpec::blocks(sizes.tokens) : sizes.tokens};
  launch(route);
  return made;
}

GraphLowering::Routes GraphLowering::allocateRoutes(Value routing) {
  const int64_t bytes = 4 * maxTokens * cast<RoutingType>(routing.getType()).getSlots();
  return routes[routing] = {buffer(bytes), buffer(bytes)};
}

GraphLowering::Tiles GraphLowering::tilesOf(Value routing, int64_t tileRows) {
  if (const auto found = tiles.find({routing, tileRows}); found != tiles.end())
    return found->second;
  const auto type = cast<RoutingType>(routing.getType());
  // A warp of the sort's one block can route a token, if its registers hold the scores.
  static_assert(SortSpec::threads() <= SortSpec::kBlockPairs, "a token has at most a warp's lanes of slots");
  const bool sortRoutes =
      gpu && !routes.contains(routing) && maxTokens <= SortSpec::threads() / kWarpLanes && type.getExperts() <= 256;
  const Route route = sortRoutes ? routeOf(routing) : Route();
  const Routes routed = sortRoutes ? allocateRoutes(routing) : routesOf(routing);
  // Every expert may end in a partial tile, and no tile is empty. The table has one more entry, for its header.
  const AffineExpr pairs = sizes.tokens * type.getSlots();
  const int64_t maxPairs = maxTokens * type.getSlots();
  Tiles made = {buffer(4 * maxPairs),
                buffer(int64_t{sizeof(ExpertTile)} * (1 + maxPairs / tileRows + type.getMatrices())),
                {pairs.floorDiv(tileRows) + type.getMatrices(), pairs}};
  if (graph.getHost()) // the sizes of its program count the slots and the experts that are left to it
    made.bounds = {sizes.outputs.floorDiv(tileRows) + sizes.sequences, sizes.outputs};
  const Pooling pooling = {.streams = isa<StreamOp>(routing.getDefiningOp())};
  Call sort = call(SortSpec{.experts = type.getExperts(),
                            .shared = type.getShared(),
                            .slots = type.getSlots(),
                            .tileRows = tileRows,
                            .pool = {pooling, isOffloaded(routing)},
                            .rule = route.rule,
                            .logits = route.logits},
                   {.slotExperts = sortRoutes ? nullptr : routed.experts,
                    .places = places.lookup(routing),
                    .logits = route.logits,
                    .rankBias = route.bias,
                    .table = route.table,
                    .chosenExperts = sortRoutes ? routed.experts : nullptr,
                    .slotWeights = sortRoutes ? routed.weights : nullptr,
                    .order = made.order,
                    .tiles = made.table});
  sort.work = {RouteOp::getOperationName().str(), WorkRows::Tokens, 8 * type.getSlots()};
  sort.blocks = {gpu ? pairs.ceilDiv(SortSpec::kBlockPairs) : builder.getAffineConstantExpr(1)};
  launch(sort);
  return tiles[{routing, tileRows}] = made;
}

GraphLowering::Tiles GraphLowering::tilesOf(Value routing, Tensor weight, RowSpace space, int64_t tileRows) {
  return routing ? tilesOf(routing, tileRows) : Tiles{{}, {}, {rowCount(space).ceilDiv(tileRows) * weight.matrices()}};
}

} // namespace mlac
