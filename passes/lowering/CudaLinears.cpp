// Linears on CUDA.
#include "passes/lowering/CudaLowering.h"

#include "support/Error.h"

using namespace mlir;
using namespace mlac::model;
using namespace mlac::specs;

namespace mlac {
namespace {

constexpr int64_t kAnyBlocks = std::numeric_limits<int>::max();

/// What the tensor cores take with this weight.
Type operandType(Tensor weight) {
  return weight.isQuantised() ? BFloat16Type::get(weight.getContext()) : weight.getElementType();
}

WeightKind kindOf(AnyLinear op) {
  return isa<MarlinLinearOp>(op) ? WeightKind::Marlin : cuda::formatOf(op.getWeight()).kind;
}

WeightFormat formatOf(Tensor weight, WeightKind kind) {
  WeightFormat format = cuda::formatOf(weight);
  format.kind = kind;
  return format;
}

Optional<InputNorm> normOf(AnyLinear op) {
  return op.getNorm() ? present(InputNorm{op.getEpsilonAttr().getValue().convertToFloat()}) : Optional<InputNorm>();
}

/// Whether the input comes from another matvec of the same experts. That one holds the next kernel back until the
/// router has ended.
bool followsSameExperts(AnyLinear op, int64_t maxTokens) {
  auto before = op.getInput().getDefiningOp<AnyLinear>();
  return op.getRouting() && before && before.getRouting() == op.getRouting() &&
         cuda::usesMatvec(Linear(before), maxTokens);
}

} // namespace

LogicalResult CudaLowering::lowerLinear(AnyLinear op) {
  if (isa<TiledLinearOp>(op))
    return op.emitOpError("has a kernel that only the cpu target has");
  if (op.getPrecise()) {
    lowerRouter(op);
    return success();
  }
  if (operandType(op.getWeight()).isF32())
    return op.emitOpError("has an f32 weight, which tensor cores do not take; run assign-precision first");
  const RoundedRows bytes = rounded.lookup(op.getInput());
  if (!bytes.scales && cuda::usesMatvec(Linear(op), maxTokens)) {
    lowerMatvec(op);
    return success();
  }
  if (op.getNorm() || op.getCombined() || unmerged.contains(op.getInput()))
    return op.emitOpError("has a fused step that only a matvec has");
  const View input = bytes.scales ? bytes.codes : alignedView(op.getInput(), operandType(op.getWeight()));
  if (maxTokens <= 128 || input.space == RowSpace::Tokens) {
    lowerMatmul(op, input, maxTokens, nullptr);
    return success();
  }
  // A large step is either a prompt, with few decodes and the logits of one token, or a large batch.
  constexpr int64_t kFew = 16, kBatch = 256;
  const AffineExpr isBatch = (rowCount(input.space) + (maxTokens - kFew - 1)).floorDiv(maxTokens);
  lowerMatmul(op, input, kFew, (1 - isBatch) * kAnyBlocks);
  lowerMatmul(op, input, kBatch, isBatch * kAnyBlocks);
  return success();
}

LogicalResult CudaLowering::lowerRounding(ConvertOp op) {
  const Tensor type(op.getType());
  const auto takesBytes = [](OpOperand &use) {
    auto linear = dyn_cast<AnyLinear>(use.getOwner());
    return linear && use.getOperandNumber() == 0 && cuda::canTakeBytes(linear.getWeight());
  };
  if (!gpu->hasWgmma || !type.hasCoding(Coding::Fp8) || type.group() != type.width() ||
      !llvm::all_of(op->getUses(), takesBytes))
    return op.emitOpError("gives ") << type.encoding() << ". Only sm_90 has a quantised activation: whole rows of fp8, "
                                    << "for linears with FP8 weights in groups that are a multiple of "
                                    << RoundRowsSpec::kDepthMultiple;
  const View input = alignedView(op.getInput(), op.getInput().getType().getElementType());
  const int64_t rows = maxRows(input.space);
  const Tensor pairs =
      Tensor(RankedTensorType::get(type.getShape(), builder.getBF16Type())).withWidth(type.width() / 2);
  const RoundedRows made = {allocate(pairs, input.space, rows), buffer(4 * rows * type.heads())};
  Call round = call(RoundRowsSpec{.space = input.space, .heads = type.heads(), .width = type.width(), .input = input},
                    {.input = input, .codes = made.codes, .scales = made.scales});
  round.work.rows = static_cast<WorkRows>(input.space);
  round.work.rowBytes = type.heads() * type.width() * (input.elementBytes() + 1);
  round.blocks = {rowCount(input.space) * type.heads()};
  launch(round);
  rounded.insert({op, made});
  return success();
}

void CudaLowering::lowerMatvec(AnyLinear op) {
  const Tensor inputType(op.getInput());
  const Partials partials = unmerged.lookup(op.getInput());
  const View input = partials.splits.exists ? View() : viewOf(op.getInput());
  const RoutingType routing = op.getRouting() ? op.getRouting().getType() : nullptr;
  const auto [tile, site] = pick<MatvecTile>(
      cuda::nameOfMatrices(op.getWeight(), routing) +
          (op.getCombined()                  ? ", combined"
           : routing && inputType.hasHeads() ? ", apart"
                                             : "") +
          (partials.splits.exists ? ", merging" : "") +
          (maxTokens == 1 ? ", 1 row"
                          : concat(", up to ", maxTokens, routing ? " rows, one by one" : " rows, in columns")),
      [&](const std::string &tuned) { return cuda::matvecVariants(Linear(op), maxTokens, *gpu, tuned); });
  const int64_t slots = routing ? routing.getSlots() : 1;
  const int64_t apart = cuda::tokensApart(Linear(op), maxTokens);
  const int64_t summed = op.getCombined() ? slots : 1;
  const Value weights = packed(op.getWeight(), plan::Layout::Fragments);
  const Value norm = packedVector(op.getNorm());
  const Route route = routeOf(op.getRouting());
  const LinearEnd end = endOf(op);
  const MatvecSpec spec = {.weights = formatOf(op.getWeight(), kindOf(op)),
                           .tile = tile,
                           .space = end.output.space,
                           .sets = inputType.heads() / summed,
                           .spreadSlots = inputType.hasHeads() ? 1 : slots,
                           .summedSlots = summed,
                           .combined = op.getCombined(),
                           .takesSeveral = apart > 1,
                           .rule = route.rule,
                           .routingSettled = followsSameExperts(op, maxTokens),
                           .splits = partials.splits,
                           .norm = normOf(op),
                           .epilogue = end.epilogue,
                           .input = input,
                           .logits = route.logits,
                           .residual = end.residual,
                           .output = end.output};
  Call matvec = call(spec, {.input = input,
                            .partials = partials.values,
                            .logSums = partials.logSums,
                            .weights = weights,
                            .norm = norm,
                            .logits = route.logits,
                            .rankBias = route.bias,
                            .table = route.table,
                            .bias = end.bias,
                            .residual = end.residual,
                            .output = end.output});
  matvec.site = site;

  // Whole waves of the blocks that the SMs hold, in equal numbers for each input, and no more than there are strips.
  const AffineExpr rows = rowCount(end.output.space).ceilDiv(tile.tokens);
  const AffineExpr places = sizes.processors * cuda::matvecBlocksPerSm(apart);
  const AffineExpr inputs = apart == 1 ? builder.getAffineConstantExpr(spec.sets) : rows * spec.sets;
  // That is places / inputs rounded down, but at least 1.
  const AffineExpr perSet =
      inputs == 1 ? places : places.floorDiv(inputs) + (inputs - 1).floorDiv(places).ceilDiv(inputs);
  const AffineExpr waves = builder.getAffineConstantExpr(ceilDiv(spec.strips(), tile.blockStrips)).ceilDiv(perSet);
  matvec.blocks = {perSet * waves * spec.sets * rows, rows * (spec.strips() * spec.sets)};
  launchLinear(matvec, op);
}

void CudaLowering::lowerMatmul(AnyLinear op, const View &input, int64_t maxRows, AffineExpr gate) {
  const Product product = {kindOf(op), op.getWeight(), op.getRouting(), rounded.lookup(op.getInput()).scales};
  const auto picked = pickProductTile(product, maxRows);
  const auto gated = [&](Call made) {
    if (gate)
      made.blocks.push_back(gate);
    return made;
  };
  const LinearEnd end = endOf(op);
  const auto *hopper = std::get_if<HopperTile>(&picked.first);
  if (!hopper || hopper->splits == 1)
    return launchLinear(gated(matmulCall(product, picked, input, end)), op);

  const int64_t channels = Tensor(op.getWeight()).rows();
  const View parts =
      allocate(activationType(builder.getF32Type(), hopper->splits, channels), input.space, this->maxRows(input.space));
  launchLinear(gated(matmulCall(product, picked, input, {.output = parts})), op);
  const bool isPlainSum = !gate && !end.epilogue.gated && !end.epilogue.hasBias;
  std::optional<Call> sum =
      isPlainSum ? sumWithNorm(op.getOutput(), parts, hopper->splits, {}, end.residual) : std::nullopt;
  if (!sum)
    sum = sumSplitsCall(op, parts, hopper->splits, end);
  sum->layers = op.getLayers();
  sum->site = picked.second;
  launch(gated(*sum));
}

Call CudaLowering::sumSplitsCall(AnyLinear op, const View &parts, int64_t splits, const LinearEnd &end) {
  const SumSplitsSpec spec = {.space = parts.space,
                              .width = Tensor(op.getWeight()).rows(),
                              .splits = splits,
                              .epilogue = end.epilogue,
                              .input = parts,
                              .output = end.output,
                              .residual = end.residual};
  Call sum = call(spec, {.input = parts, .bias = end.bias, .residual = end.residual, .output = end.output});
  sum.work.rows = static_cast<WorkRows>(parts.space);
  sum.work.rowBytes = 4 * splits * spec.width;
  sum.blocks = {spec.blocks(rowCount(parts.space))};
  return sum;
}

std::pair<cuda::ProductTile, Attribute> CudaLowering::pickProductTile(const Product &product, int64_t maxRows) {
  const auto routing = product.routing ? cast<RoutingType>(product.routing.getType()) : nullptr;
  maxRows = std::max<int64_t>(maxRows, HopperTile::kFewTokens); // fewer take the same kernels
  const cuda::ProductShape shape = {product.weight, routing, maxRows, static_cast<bool>(product.inputScales)};
  return pick<cuda::ProductTile>(concat(cuda::nameOfMatrices(product.weight, routing), ", up to ", maxRows,
                                        shape.takesBytes ? " fp8" : "", " rows"),
                                 [&](const std::string &tuned) { return cuda::productVariants(shape, *gpu, tuned); });
}

Call CudaLowering::matmulCall(const Product &product, const std::pair<cuda::ProductTile, Attribute> &picked,
                              const View &input, const LinearEnd &end) {
  const Tensor weight(product.weight);
  const auto routing = product.routing ? cast<RoutingType>(product.routing.getType()) : nullptr;
  const auto callWith = [&]<class Tile>(const Tile &tile) {
    const Value weights = packed(product.weight, plan::Layout::Fragments);
    const Tiles rowTiles = tilesOf(product.routing, weight, input.space, tile.rows());
    const bool tilesSettled = routing && !settledTables.insert(rowTiles.table).second;
    const TiledProduct<Tile> spec = {.weights = formatOf(weight, product.kind),
                                     .tile = tile,
                                     .space = end.output.space,
                                     .matrices = weight.matrices(),
                                     .slots = routing ? routing.getSlots() : 0,
                                     .epilogue = end.epilogue,
                                     .input = input,
                                     .output = end.output,
                                     .residual = end.residual,
                                     .tilesSettled = tilesSettled,
                                     .takesBytes = static_cast<bool>(product.inputScales),
                                     .readsOnce = input.space < RowSpace::Piece &&
                                                  cuda::rowsPerMatrix(routing, maxTokens) <= 128};
    Call made = call(spec, {.input = input,
                            .weights = weights,
                            .order = rowTiles.order,
                            .tiles = rowTiles.table,
                            .inputScales = product.inputScales,
                            .bias = end.bias,
                            .residual = end.residual,
                            .output = end.output});
    for (const AffineExpr count : rowTiles.bounds)
      made.blocks.push_back(count * spec.channelTiles());
    if constexpr (TiledProduct<Tile>::kUsesWgmma) {
      for (AffineExpr &bound : made.blocks)
        bound = bound * tile.splits;
      made.blocks.insert(made.blocks.begin(), sizes.processors * tile.blocksPerSm); // they walk the tiles
    }
    return made;
  };
  Call matmul = std::visit(callWith, picked.first);
  matmul.site = picked.second;
  return matmul;
}

void CudaLowering::lowerRouter(AnyLinear op) {
  const Tensor weight(op.getWeight());
  const View input = viewOf(op.getInput());
  const Value weights = packed(op.getWeight(), plan::Layout::Plain);
  const Value norm = packedVector(op.getNorm());
  const View output = place(op.getOutput());
  const auto launchWith = [&](const auto &spec) {
    Call router = call(spec, {.input = input, .weights = weights, .norm = norm, .output = output});
    router.blocks = {spec.blocks(rowCount(input.space))};
    launchLinear(router, op);
  };
  if (maxTokens > 128 && weight.columns() % MmaRouterSpec::kTurnDepth == 0 && input.alignment() == View::kFullAlignment)
    return launchWith(MmaRouterSpec{.space = output.space,
                                    .depth = weight.columns(),
                                    .channels = weight.rows(),
                                    .element = plan::elementOf(weight.getElementType()),
                                    .octets = std::min<int64_t>(ceilDiv(weight.rows(), 8), maxTokens > 1024  ? 8
                                                                                           : maxTokens > 256 ? 2
                                                                                                             : 1),
                                    .depthWarps = maxTokens > 4096 ? 4 : MmaRouterSpec::kWarps,
                                    .norm = normOf(op),
                                    .input = input,
                                    .output = output});
  // Few tokens need every SM and short loops. Many need each load to serve many sums.
  const bool isPrompt = maxTokens > 128;
  const RouterSpec spec = {.space = output.space,
                           .depth = weight.columns(),
                           .channels = weight.rows(),
                           .element = plan::elementOf(weight.getElementType()),
                           .lanes = std::gcd(std::gcd(weight.columns(), input.alignment()), 4),
                           .warpTokens = isPrompt         ? 4
                                         : maxTokens > 16 ? 2
                                                          : 1,
                           .warpChannels = isPrompt        ? 8
                                           : maxTokens > 1 ? 4
                                                           : 1,
                           .depthWarps = isPrompt ? 1 : RouterSpec::kWarps,
                           .norm = normOf(op),
                           .input = input,
                           .output = output};
  launchWith(spec);
}

} // namespace mlac
