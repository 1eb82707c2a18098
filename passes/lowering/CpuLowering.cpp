#include "passes/lowering/CpuLowering.h"

#include "dialects/plan/Layouts.h"
#include "runtime/support/Units.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// The places from which a block of few rows reads at once. On Zen 3, two are faster than one or four.
constexpr int64_t kStreams = 2;

/// How a linear is cut into blocks.
struct Tiling {
  int64_t runColumns; ///< 0 where the kernel takes no runs
  int64_t rows;
  int64_t strips;
};

int64_t runColumnsFor(AnyLinear op) {
  const Tensor weight(op.getWeight());
  const int64_t columns = std::gcd(std::gcd(weight.columns(), weight.group()), plan::kLongRun);
  return isa<FallbackLinearOp>(op) || columns < plan::kShortRun ? 0 : columns;
}

Tiling tilingFor(AnyLinear op, bool takesBytes, int64_t maxTokens) {
  const Tensor weight(op.getWeight());
  const int64_t run = runColumnsFor(op);
  const plan::Geometry geometry = plan::geometryOf(plan::Layout::Strips, weight);
  if (maxTokens == 1) // blocks that are short, so that the threads finish together
    return {run, 1, kStreams * divideUp(64 * kKiB, kStreams * geometry.valueBytes)};
  if (run == 0) // four rows of sums, and the decoding, fit the registers of AVX2
    return {run, 4, 8};
  // A tile's inputs should take half of a small second cache, in whole register tiles, and must fit a thread's stack.
  // Each block copies them, so a block has more strips where the experts give enough blocks.
  constexpr int64_t kRegisterRows = 12;
  const int64_t rowBytes = 4 * (takesBytes ? weight.columns() / run * plan::wordsOfByteRun(run) : weight.columns());
  const int64_t wanted = kRegisterRows * std::clamp<int64_t>(256 * kKiB / (kRegisterRows * rowBytes), 1, 8);
  return {run, std::clamp<int64_t>(kMiB / rowBytes, 1, wanted), op.getRouting() ? 32 : 8};
}

} // namespace

View CpuLowering::roundToBytes(Value value, int64_t runColumns) {
  const Tensor type(value);
  const View input = viewOf(value);
  const Tensor runs =
      type.withWidth(type.width() / runColumns * plan::wordsOfByteRun(runColumns)).withElement(builder.getF32Type());
  const View output = allocate(runs, input.space, maxRows(input.space));
  Call round = call("round_to_bytes");
  round.set("heads", type.heads()).set("depth", type.width()).set("row_space", input.space);
  round.set("group", runColumns).set("run_columns", runColumns);
  round.read("input", input).write("output", output).blocks = {rowCount(input.space)};
  launch(round);
  return output;
}

LogicalResult CpuLowering::lowerLinear(AnyLinear op) {
  if (isa<MarlinLinearOp>(op) || op.getNorm() || op.getCombined())
    return op.emitOpError("has a kernel or a fused step that only the cuda target has");
  const Tensor weight(op.getWeight());
  const bool takesBytes = isFast && isa<TiledLinearOp>(op) && weight.coding() == Coding::Int4;
  const auto [runColumns, tileRows, blockStrips] = tilingFor(op, takesBytes, maxTokens);
  const View input = takesBytes ? roundToBytes(op.getInput(), runColumns) : viewOf(op.getInput());

  Call linear = call("linear");
  linear.set("group", weight.group()).set("element", weight.getElementType()).set("takes_bytes", takesBytes);
  if (weight.isQuantised())
    linear.set("bits", bitsOf(weight.coding())).set("float_codes", weight.coding() == Coding::Fp8);
  linear.set("run_columns", runColumns).set("tile_rows", tileRows).set("block_strips", blockStrips);
  linear.set("streams", kStreams).set("chains", isFast && (tileRows == 1 || runColumns != 0) ? 4 : 1);
  // Up to so many rows, decoding a weight again for each costs less than storing it once.
  const bool decodesCheaply = takesBytes || !weight.isQuantised() || weight.coding() == Coding::Int8;
  linear.set("few_rows", decodesCheaply ? 3 : 1);
  linear.read("input", input).read("weights", packed(op.getWeight(), plan::Layout::Strips));
  SmallVector<AffineExpr, 2> tileCounts = {rowCount(input.space).ceilDiv(tileRows) * weight.matrices()};
  if (op.getRouting()) {
    const Tiles sorted = tilesOf(op.getRouting(), tileRows);
    linear.read("order", sorted.order).read("tiles", sorted.table);
    tileCounts = sorted.bounds;
  }
  linear.set("slots", op.getRouting() ? op.getRouting().getType().getSlots() : 0).set("matrices", weight.matrices());
  describeLinear(linear, op);
  for (const AffineExpr count : tileCounts)
    linear.blocks.push_back(count * divideUp(weight.rows(), blockStrips * plan::kStripRows));
  launch(linear);
  return success();
}

LogicalResult CpuLowering::lowerAttention(AttentionOp op) {
  if (op.getUnmerged() || viewOf(op.getQuery()).space != kTokenRows)
    return op.emitOpError("is unmerged or for the decoding rows alone, which only the cuda target has");
  const int64_t heads = Tensor(op.getQuery()).heads();
  // Fewer heads would leave most lanes empty, and wider ones would not fit a thread's stack.
  constexpr int64_t kMaxStackValues = 1 << 17;
  if (const HistoryType history = op.getHistory().getType();
      isFast && history.getHeads() == 1 && 2 * heads >= plan::kLaneHeads &&
      roundUp(heads, plan::kLaneHeads) * history.getWidth() <= kMaxStackValues) {
    lowerLatentAttention(op);
    return success();
  }
  // The heads of a block share each cached row that it reads.
  const int64_t blockHeads = std::gcd(heads / op.getHistory().getType().getHeads(), 4);
  Call attention = call("attention");
  describeAttention(attention, op, viewOf(op.getQuery()));
  attention.set("block_heads", blockHeads).write("output", place(op));
  attention.blocks = {sizes.tokens * (heads / blockHeads)};
  launch(attention);
  return success();
}

/// A block takes a token with all its heads. A few tokens are split over their contexts too, and then merged.
void CpuLowering::lowerLatentAttention(AttentionOp op) {
  constexpr int64_t kSplitBlocks = 16;
  const Tensor result(op.getType());
  const int64_t headRuns = divideUp(result.heads(), plan::kLaneHeads);
  const Value partials = buffer(4 * kSplitBlocks * headRuns * plan::kLaneHeads * (result.width() + plan::kStateExtras));
  const View output = place(op);
  Call attention = call("latent_attention");
  describeAttention(attention, op, viewOf(op.getQuery()));
  attention.set("split_blocks", kSplitBlocks).write("partials", partials).write("output", output);
  attention.blocks = {sizes.tokens + (kSplitBlocks - 1)};
  launch(attention);

  Call merge = call("merge");
  merge.layers = attention.layers;
  merge.set("heads", result.heads()).set("value_width", result.width()).set("split_blocks", kSplitBlocks);
  merge.read("partials", partials).write("output", output);
  merge.blocks = {sizes.tokens * headRuns, builder.getAffineConstantExpr(kSplitBlocks / 2 * headRuns)};
  launch(merge);
}

} // namespace mlac
