#include "passes/model/sharding/Parts.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac::sharding {
namespace {

using enum Part::Along;

std::optional<Needs> needsOf(Operation *op, const Part &part) {
  auto rule = dyn_cast<ShardingRule>(op);
  return rule ? rule.needsFor(part) : std::nullopt;
}

Type typeOfPart(Type whole, const Part &part) {
  if (const auto history = dyn_cast<HistoryType>(whole))
    return HistoryType::get(whole.getContext(), part.cut.partSize(), history.getWidth());
  const Tensor type = cast<RankedTensorType>(whole);
  return type.withDimension(part.along == Heads ? 1 : type.getRank() - 1, part.cut.partSize());
}

Value shardWeight(OpBuilder &builder, Value weight, const Part &part) {
  const Axis axis = part.along == Rows ? Axis::Rows : Axis::Columns;
  const Cut &cut = part.cut;
  return ShardOp::create(builder, weight.getLoc(), shardType(weight, axis, cut.partSize() / cut.sections, cut.sections),
                         axis, weight, cut.firsts, cut.sizes, cut.sections);
}

} // namespace

Operation *PartBuilder::obstacleTo(Value value, const Part &part) {
  if (isWeight(value.getType()))
    return nullptr;
  const std::optional<Needs> needs = needsOf(value.getDefiningOp(), part);
  if (!needs)
    return value.getDefiningOp();
  for (const auto &[operand, need] : *needs)
    if (Operation *obstacle = obstacleTo(operand->get(), need))
      return obstacle;
  return nullptr;
}

Value PartBuilder::build(Value value, const Part &part) {
  for (const auto &[earlier, result] : built[value])
    if (earlier == part)
      return result;

  Operation *op = value.getDefiningOp();
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  Value result;
  if (auto stack = dyn_cast<SplitOp>(op); stack && part.along == Heads) {
    const Tensor type(stack.getType());
    result = SplitOp::create(builder, op->getLoc(), type.withDimension(0, part.cut.partSize()), Axis::Rows,
                             build(stack.getInput(), {Rows, part.cut.times(type.rows())}));
  } else if (isWeight(value.getType())) {
    result = shardWeight(builder, value, part);
  } else {
    Operation *copy = builder.clone(*op);
    for (const auto &[operand, need] : needsOf(op, part).value_or(Needs()))
      copy->setOperand(operand->getOperandNumber(), build(operand->get(), need));
    result = copy->getResult(0);
    result.setType(typeOfPart(value.getType(), part));
  }
  built[value].emplace_back(part, result);
  return result;
}

} // namespace mlac::sharding
