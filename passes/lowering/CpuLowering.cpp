#include "passes/lowering/CpuLowering.h"

#include "dialects/plan/Layouts.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

LogicalResult CpuLowering::lowerLinear(AnyLinear op) {
  if (isa<MarlinLinearOp>(op) || op.getNorm() || op.getCombined())
    return op.emitOpError("has a kernel or a fused step that only the cuda target has");
  const Tensor weight(op.getWeight());
  const View input = viewOf(op.getInput());
  // Four rows of sums fit the vector registers of AVX2. A block has enough strips to outweigh fetching it.
  const int64_t tileRows = std::min<int64_t>(maxTokens, 4);
  constexpr int64_t kBlockStrips = 4;

  Call linear = call("linear");
  linear.set("group", weight.group()).set("element", weight.getElementType());
  if (weight.isQuantised())
    linear.set("bits", bitsOf(weight.coding()));
  // Several sums for a row change its rounding, and in `exact` a row's bits must not depend on the program.
  linear.set("chains", tileRows == 1 && optionsOf(op).getPrecision() == Precision::Fast ? 4 : 1);
  linear.set("tile_rows", tileRows).set("block_strips", kBlockStrips);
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
  // The heads of a block share each cached row that it reads.
  const int64_t heads = Tensor(op.getQuery()).heads();
  const int64_t blockHeads = std::gcd(heads / op.getHistory().getType().getHeads(), 4);
  Call attention = call("attention");
  describeAttention(attention, op, viewOf(op.getQuery()));
  attention.set("block_heads", blockHeads).write("output", place(op));
  attention.blocks = {sizes.tokens * (heads / blockHeads)};
  launch(attention);
  return success();
}

} // namespace mlac
