#include "passes/lowering/CpuLowering.h"

#include "dialects/plan/Layouts.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

View CpuLowering::roundToBytes(Value value, int64_t group) {
  const Tensor type(value);
  const View input = viewOf(value);
  const Tensor runs =
      type.withWidth(type.width() / plan::kRunColumns * plan::kRunWords).withElement(builder.getF32Type());
  const View output = allocate(runs, input.space, maxRows(input.space));
  Call round = call("round_to_bytes");
  round.set("heads", type.heads()).set("width", type.width()).set("group", group).set("row_space", input.space);
  round.read("input", input).write("output", output).blocks = {rowCount(input.space)};
  launch(round);
  return output;
}

LogicalResult CpuLowering::lowerLinear(AnyLinear op) {
  if (isa<MarlinLinearOp>(op) || op.getNorm() || op.getCombined())
    return op.emitOpError("has a kernel or a fused step that only the cuda target has");
  const Tensor weight(op.getWeight());
  const bool takesBytes = isFast && isa<TiledLinearOp>(op) && weight.coding() == Coding::Int4;
  const View input = takesBytes ? roundToBytes(op.getInput(), weight.group()) : viewOf(op.getInput());
  // Four rows of sums fit the vector registers of AVX2. A block has enough strips to outweigh fetching it.
  const int64_t tileRows = std::min<int64_t>(maxTokens, 4);
  constexpr int64_t kBlockStrips = 8;

  Call linear = call("linear");
  linear.set("group", weight.group()).set("element", weight.getElementType()).set("takes_bytes", takesBytes);
  if (weight.isQuantised())
    linear.set("bits", bitsOf(weight.coding())).set("float_codes", weight.coding() == Coding::Fp8);
  linear.set("chains", tileRows == 1 && isFast ? 4 : 1).set("tile_rows", tileRows).set("block_strips", kBlockStrips);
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
    linear.blocks.push_back(count * divideUp(weight.rows(), kBlockStrips * plan::kStripRows));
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

/// A block takes a token with all its heads. A lone token is split over its context instead, to give each thread work.
void CpuLowering::lowerLatentAttention(AttentionOp op) {
  const Tensor result(op.getType());
  const int64_t splits = maxTokens == 1 ? 16 : 1;
  Call attention = call("latent_attention");
  describeAttention(attention, op, viewOf(op.getQuery()));
  attention.set("splits", splits).blocks = {sizes.tokens * splits};
  if (splits == 1) {
    launch(attention.write("output", place(op)));
    return;
  }
  const int64_t headRuns = divideUp(result.heads(), plan::kLaneHeads);
  const Value partials = buffer(4 * splits * headRuns * plan::kLaneHeads * (result.width() + plan::kStateExtras));
  launch(attention.write("partials", partials));

  Call merge = call("merge");
  merge.layers = attention.layers;
  merge.set("heads", result.heads()).set("value_width", result.width()).set("splits", splits);
  merge.read("partials", partials).write("output", place(op)).blocks = {sizes.tokens * headRuns};
  launch(merge);
}

} // namespace mlac
