// The ops that work row by row, and routing. Both targets have kernels of these names, with these constants.
#include "passes/lowering/GraphLowering.h"

#include "runtime/Step.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

void GraphLowering::launchRows(Call &call, Tensor type, RowSpace space) {
  // A thread takes up to four neighbours, where every operand keeps them aligned.
  int64_t lanes = std::gcd(type.width(), 4);
  for (const NamedAttribute constant : call.constants.attribute()) {
    if (const auto rows = dyn_cast<plan::RowsAttr>(constant.getValue())) {
      lanes = std::gcd(lanes, rows.getAlign());
      call.work.rowBytes += type.heads() * type.width() * rows.getElement().getIntOrFloatBitWidth() / 8;
    }
    if (constant.getName() == "input_width")
      lanes = std::gcd(lanes, cast<IntegerAttr>(constant.getValue()).getInt());
  }
  call.set("heads", type.heads()).set("width", type.width()).set("row_space", space);
  call.work.rows = static_cast<WorkRows>(space);
  shapeRowGrid(call, rowCount(space), type, lanes);
  launch(call);
}

Call GraphLowering::copyCall(const View &from, int64_t fromWidth, const View &to) {
  Call copying = call("copy");
  copying.set("input_width", fromWidth).set("by_token_id", false).set("by_output_row", false);
  return copying.read("input", from).write("output", to);
}

/// An input without heads has a head stride of 0, and so repeats. A narrower one is followed by zeros.
void GraphLowering::copy(const View &from, Tensor fromType, const View &to, Tensor toType) {
  Call copying = copyCall(from, fromType.width(), to);
  launchRows(copying, toType, to.space);
}

void GraphLowering::lowerEmbed(EmbedOp op) {
  const Tensor table(op.getTable());
  const View rows = {packed(op.getTable(), plan::Layout::Plain), table.getElementType(), 0, table.columns()};
  Call embed = copyCall(rows, table.columns(), place(op)).set("by_token_id", true);
  embed.name = "embed";
  embed.layers = label(sourceOf(op.getTable()));
  launchRows(embed, op.getType(), kTokenRows);
}

void GraphLowering::lowerOutputRows(OutputRowsOp op) {
  View input = viewOf(op.getInput());
  if (maxTokens == 1 && input.element == op.getType().getElementType()) { // the only row is the one
    input.space = kOutputRows;
    views.insert({op, input});
    return;
  }
  Call gather = copyCall(input, Tensor(op.getType()).width(), place(op)).set("by_output_row", true);
  gather.name = "output_rows";
  launchRows(gather, op.getType(), kOutputRows);
}

void GraphLowering::lowerNorm(NormOp op) {
  const View output = place(op);
  Call norm = call("norm");
  norm.layers = label(sourceOf(op.getWeight()));
  norm.set("epsilon", op.getEpsilonAttr());
  norm.read("input", viewOf(op.getInput())).read("norm", packedVector(op.getWeight())).write("output", output);
  launchRows(norm, op.getType(), output.space);
}

void GraphLowering::lowerRope(RopeOp op) {
  const View output = place(op);
  Call rope = call("rope");
  rope.set("adjacent", op.getPairing() == Pairing::Adjacent).set("amplitude", op.getAmplitudeAttr());
  rope.read("input", viewOf(op.getInput()))
      .read("frequencies", packedVector(op.getFrequencies()))
      .write("output", output);
  launchRows(rope, op.getType(), kTokenRows);
}

void GraphLowering::lowerScale(ScaleOp op) {
  const View output = place(op);
  Call scale = call("scale");
  scale.set("factor", op.getFactorAttr()).read("input", viewOf(op.getInput())).write("output", output);
  launchRows(scale, op.getType(), output.space);
}

void GraphLowering::lowerPermute(PermuteOp op) {
  const View output = place(op);
  Call permute = call("permute");
  permute.layers = label(sourceOf(op.getOrder()));
  permute.set("routed", static_cast<bool>(op.getRouting()));
  if (op.getRouting())
    permute.read("slot_experts", choicesOf(op.getRouting()).experts);
  permute.read("input", viewOf(op.getInput())).read("order", packed(op.getOrder(), plan::Layout::Plain));
  launchRows(permute.write("output", output), op.getType(), output.space);
}

void GraphLowering::lowerPair(StringRef kind, Operation *op) {
  const View output = place(op->getResult(0));
  Call pair = call(kind);
  pair.read("left", viewOf(op->getOperand(0))).read("right", viewOf(op->getOperand(1))).write("output", output);
  launchRows(pair, op->getResult(0), output.space);
}

void GraphLowering::lowerCombine(CombineOp op) {
  const View output = place(op);
  Call combine = call("combine");
  combine.set("slots", op.getRouting().getType().getSlots()).set("has_residual", static_cast<bool>(op.getResidual()));
  combine.read("input", viewOf(op.getInput())).read("slot_weights", choicesOf(op.getRouting()).weights);
  if (op.getResidual())
    combine.read("residual", viewOf(op.getResidual()));
  combine.work.rowBytes = // the slots past the first
      (op.getRouting().getType().getSlots() - 1) * Tensor(op.getType()).width() * viewOf(op.getInput()).elementBytes();
  launchRows(combine.write("output", output), op.getType(), kTokenRows);
}

void GraphLowering::describeRoute(Call &call, Value routing) {
  auto op = routing.getDefiningOp<RouteOp>();
  const RoutingType type = op.getType();
  Constants rule(context(), "route_rule");
  rule.set("experts", type.getExperts()).set("chosen", type.getChosen()).set("shared", type.getShared());
  rule.set("groups", op.getGroups()).set("kept_groups", op.getKeptGroups()).set("group_top", op.getGroupTop());
  rule.set("sigmoid", op.getScoring() == Scoring::Sigmoid).set("has_bias", static_cast<bool>(op.getBias()));
  rule.set("normalise", op.getNormalise()).set("scale", op.getScaleAttr());
  call.set("rule", rule).read("logits", viewOf(op.getLogits()));
  if (op.getBias())
    call.read("rank_bias", packedVector(op.getBias()));
}

GraphLowering::Choices GraphLowering::choicesOf(Value routing) {
  if (const auto found = choices.find(routing); found != choices.end())
    return found->second;
  const int64_t bytes = 4 * maxTokens * cast<RoutingType>(routing.getType()).getSlots();
  const Choices made = {buffer(bytes), buffer(bytes)};
  Call route = call("route");
  describeRoute(route, routing);
  route.write("slot_experts", made.experts).write("slot_weights", made.weights);
  route.work = {RouteOp::getOperationName().str(), WorkRows::Tokens,
                4 * cast<RoutingType>(routing.getType()).getExperts() + 2 * bytes / maxTokens};
  shapeDecisionGrid(route, sizes.tokens);
  launch(route);
  return choices[routing] = made;
}

GraphLowering::Tiles GraphLowering::tilesOf(Value routing, int64_t tileRows) {
  if (const auto found = tiles.find({routing, tileRows}); found != tiles.end())
    return found->second;
  const auto type = cast<RoutingType>(routing.getType());
  const Value experts = choicesOf(routing).experts;
  // Every expert may end in a partial tile, and no tile is empty. The table has one more entry, for its header.
  const AffineExpr pairs = sizes.tokens * type.getSlots();
  const int64_t maxPairs = maxTokens * type.getSlots();
  const Tiles made = {buffer(4 * maxPairs),
                      buffer(int64_t{sizeof(ExpertTile)} * (1 + maxPairs / tileRows + type.getMatrices())),
                      {pairs.floorDiv(tileRows) + type.getMatrices(), pairs}};
  Call sort = call("sort");
  sort.set("experts", type.getExperts())
      .set("shared", type.getShared())
      .set("slots", type.getSlots())
      .set("tile_rows", tileRows);
  sort.read("slot_experts", experts).write("order", made.order).write("tiles", made.table);
  sort.work = {RouteOp::getOperationName().str(), WorkRows::Tokens, 8 * type.getSlots()};
  shapeDecisionGrid(sort, builder.getAffineConstantExpr(1));
  launch(sort);
  return tiles[{routing, tileRows}] = made;
}

} // namespace mlac
