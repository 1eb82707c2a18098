#include "passes/lowering/CpuLowering.h"

#include "dialects/plan/Layouts.h"
#include "support/Units.h"

using namespace mlir;
using namespace mlac::model;
using namespace mlac::specs;

namespace mlac {
namespace {

/// The places from which a block of few rows reads at once. On Zen 3, two are faster than one or four.
constexpr int64_t kStreams = 2;
/// The least weights in a block.
constexpr int64_t kBlockBytes = 32 * kKiB;
/// The processor alone would wait at the start of every page.
constexpr int64_t kNearPrefetch = kKiB, kFarPrefetch = 4 * kKiB;
/// Whole tiles of registers and of AMX.
constexpr int64_t kTileRows = 96;

/// What attention may keep on a thread's stack.
constexpr int64_t kMaxStackValues = 1 << 17;

/// How a linear is cut into blocks.
struct Tiling {
  int64_t runColumns; ///< 0 where the kernel takes no runs
  int64_t rows;
  int64_t strips;
};

int64_t runColumnsFor(AnyLinear op) {
  const Tensor weight(op.getWeight());
  const int64_t columns = std::gcd(std::gcd(weight.columns(), weight.group()), kLongRun);
  if (isa<TiledLinearOp>(op) && isFp4(weight.coding())) // a long run's sums would not fit 16 bits
    return std::min(columns, kShortRun);
  return isa<FallbackLinearOp>(op) || columns < kShortRun ? 0 : columns;
}

Tiling tilingFor(AnyLinear op, int64_t maxTokens) {
  const int64_t run = runColumnsFor(op);
  // Blocks are short, so that the threads finish together.
  const int64_t stripBytes = plan::geometryOf(plan::Layout::Strips, op.getWeight()).valueBytes;
  const int64_t strips = kStreams * divideUp(kBlockBytes, kStreams * stripBytes);
  if (maxTokens == 1)
    return {run, 1, strips};
  if (run == 0) // four rows of sums, and the decoding, fit the registers of AVX2
    return {run, 4, 8};
  return {run, kTileRows, strips};
}

/// The head has been rounded once already, and weights in f32 ask for their precision.
bool isFp8OrHalf(Tensor weight) {
  return weight.isQuantised() ? weight.coding() == Coding::Fp8 : !weight.getElementType().isF32();
}

/// Enough to make widening a page cheap, as far as they fit beside it with their sums.
int64_t tileQueriesFor(const CpuAttentionSpec &spec) {
  constexpr int64_t kWanted = 256, kStep = CpuAttentionSpec::kTileStep;
  const int64_t room = kMaxStackValues - kPageTokens * spec.usedWidth();
  return std::clamp<int64_t>(room / (spec.shape.keyWidth + spec.shape.valueWidth) / kStep * kStep, 0, kWanted);
}

} // namespace

View CpuLowering::roundToBytes(Value value, int64_t runColumns) {
  const Tensor type(value);
  const View input = viewOf(value);
  const Tensor runs =
      type.withWidth(type.width() / runColumns * wordsOfByteRun(runColumns)).withElement(builder.getF32Type());
  const View output = allocate(runs, input.space, maxRows(input.space));
  Call round = call(
      RoundToBytesSpec{
          .heads = type.heads(), .depth = type.width(), .runColumns = runColumns, .input = input, .output = output},
      {.input = input, .output = output});
  round.blocks = {rowCount(input.space) * type.heads()};
  launch(round);
  return output;
}

LogicalResult CpuLowering::lowerLinear(AnyLinear op) {
  if (isa<MarlinLinearOp>(op) || op.getNorm() || op.getCombined())
    return op.emitOpError("has a kernel or a fused step that only the cuda target has");
  const Tensor weight(op.getWeight());
  const bool takesBytes = isFast && isa<TiledLinearOp>(op) && weight.hasFourBits();
  const auto [runColumns, tileRows, blockStrips] = tilingFor(op, maxTokens);
  const bool mayRound = isFast && runColumns != 0 && !op.getPrecise() && isFp8OrHalf(weight);
  const View input = takesBytes ? roundToBytes(op.getInput(), runColumns) : viewOf(op.getInput());

  const Value weights = packed(op.getWeight(), plan::Layout::Strips);
  const Tiles rowTiles = tilesOf(op.getRouting(), weight, input.space, tileRows);
  const LinearEnd end = endOf(op);
  // Such a weight costs less to decode again for each of a few rows than to store once.
  const bool decodesCheaply = takesBytes || !weight.isQuantised() || weight.coding() == Coding::Int8;
  const CpuLinearSpec spec = {.depth = weight.columns(),
                              .channels = weight.rows(),
                              .element = plan::elementOf(weight.getElementType()),
                              .bits = bitsOf(weight.coding()),
                              .group = weight.group(),
                              .floatCodes = weight.coding() == Coding::Fp8,
                              .microscaling = plan::microscalingOf(weight.coding()),
                              .takesBytes = takesBytes,
                              .mayRound = mayRound,
                              .runColumns = runColumns,
                              .tileRows = tileRows,
                              .blockStrips = blockStrips,
                              .fewRows = decodesCheaply ? 3 : (mayRound ? 2 : 1),
                              .streams = kStreams,
                              .chains = isFast && (tileRows == 1 || runColumns != 0) ? 4 : 1,
                              .nearPrefetch = kNearPrefetch,
                              .farPrefetch = kFarPrefetch,
                              .space = end.output.space,
                              .slots = op.getRouting() ? op.getRouting().getType().getSlots() : 0,
                              .epilogue = end.epilogue,
                              .input = input,
                              .output = end.output,
                              .residual = end.residual};
  Call linear = call(spec, {.input = input,
                            .weights = weights,
                            .order = rowTiles.order,
                            .tiles = rowTiles.table,
                            .bias = end.bias,
                            .residual = end.residual,
                            .output = end.output});
  linear.name = "linear";
  for (const AffineExpr count : rowTiles.bounds)
    linear.blocks.push_back(count * spec.channelTiles());
  launchLinear(linear, op);
  return success();
}

LogicalResult CpuLowering::lowerAttention(AttentionOp op) {
  const View query = viewOf(op.getQuery());
  if (op.getUnmerged() || query.space != RowSpace::Tokens)
    return op.emitOpError("is unmerged or for the decoding rows alone, which only the cuda target has");
  const AttentionShape shape = shapeOf(op);
  // Fewer heads would leave most lanes empty, and wider ones would not fit a thread's stack.
  if (isFast && shape.cachedHeads == 1 && shape.window == 0 && 2 * shape.heads >= LatentSplits::kLaneHeads &&
      padTo(shape.heads, LatentSplits::kLaneHeads) * op.getHistory().getType().getWidth() <= kMaxStackValues) {
    lowerLatentAttention(op);
    return success();
  }
  const View cache = viewOf(op.getHistory());
  const auto [list, recent, selection, sinks] = listOf(op);
  const View output = place(op);
  CpuAttentionSpec spec = {.shape = shape,
                           .scale = op.getScale().convertToFloat(),
                           .blockHeads = std::gcd(shape.groupHeads(), 4),
                           .list = list,
                           .query = query,
                           .cache = cache,
                           .output = output,
                           .recent = recent};
  if (isFast && !list.exists && maxTokens >= CpuAttentionSpec::kTiledTokens)
    spec.tileQueries = tileQueriesFor(spec);
  Call attention = call(
      spec,
      {.query = query, .cache = cache, .recent = recent, .selection = selection, .sinks = sinks, .output = output});
  attention.name = "attention";
  describeAttention(attention, op, list);
  attention.blocks = {spec.blocks(sizes.tokens)};
  launch(attention);
  return success();
}

void CpuLowering::lowerLatentAttention(AttentionOp op) {
  const AttentionShape shape = shapeOf(op);
  const LatentSplits splits = {shape.heads, shape.valueWidth};
  const Value partials = buffer(splits.partialBytes());
  const View query = viewOf(op.getQuery());
  const View cache = viewOf(op.getHistory());
  const auto [list, recent, selection, sinks] = listOf(op);
  const View output = place(op);
  const LatentAttentionSpec spec = {.splits = splits,
                                    .keyWidth = shape.keyWidth,
                                    .valueOffset = shape.valueOffset,
                                    .codes = shape.codes,
                                    .scale = op.getScale().convertToFloat(),
                                    .list = list,
                                    .query = query,
                                    .cache = cache,
                                    .output = output,
                                    .recent = recent};
  Call attention = call(spec, {.query = query,
                               .cache = cache,
                               .recent = recent,
                               .selection = selection,
                               .sinks = sinks,
                               .partials = partials,
                               .output = output});
  describeAttention(attention, op, list);
  attention.blocks = {LatentAttentionSpec::blocks(sizes.tokens)};
  launch(attention);

  Call merge =
      call(LatentMergeSpec{.splits = splits, .list = list, .output = output}, {.partials = partials, .output = output});
  merge.name = "merge";
  merge.layers = attention.layers;
  // More tokens than half the blocks are not split.
  merge.blocks = {sizes.tokens * splits.headRuns(),
                  builder.getAffineConstantExpr(LatentSplits::kBlocks / 2 * splits.headRuns())};
  launch(merge);
}

} // namespace mlac
