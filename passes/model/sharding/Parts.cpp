#include "passes/model/sharding/Parts.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac::sharding {
namespace {

using enum Part::Along;

/// The operands of which an op needs only a part. It takes the others whole.
using Needs = SmallVector<std::pair<OpOperand *, Part>, 2>;

/// Each entry of the result comes from the same entry, or the same head, of the operands.
Needs sameOfOperands(Operation *op, const Part &part) {
  Needs needs;
  for (OpOperand &operand : op->getOpOperands())
    if (isActivation(operand.get().getType()) && (part.along == Width || Tensor(operand.get()).hasHeads()))
      needs.emplace_back(&operand, part);
  return needs;
}

std::optional<Needs> needsOfLinear(LinearOp op, const Part &part) {
  if (part.along != Width || op.getGated() || op.getResidual())
    return std::nullopt;
  Needs needs = {{&op.getWeightMutable(), {Rows, part.cut}}};
  if (op.getBias())
    needs.push_back({&op.getBiasMutable()[0], {Rows, part.cut}});
  return needs;
}

std::optional<Needs> needsOfReshape(ReshapeOp op, const Part &part) {
  const Tensor from(op.getInput());
  const Tensor to(op.getType());
  if (part.along == Heads && !from.hasHeads())
    return Needs{{&op.getInputMutable(), {Width, part.cut.times(to.width())}}};
  if (const std::optional<Cut> heads = part.cut.over(from.width()); heads && from.hasHeads() && !to.hasHeads())
    return Needs{{&op.getInputMutable(), {Heads, *heads}}};
  return std::nullopt;
}

Needs needsOfAttention(AttentionOp op, const Part &heads) {
  const int64_t cachedHeads = op.getHistory().getType().getHeads();
  Needs needs = {{&op.getQueryMutable(), heads}};
  if (cachedHeads > 1)
    needs.push_back(
        {&op.getHistoryMutable(), {Heads, cachedHeadsFor(heads.cut, Tensor(op.getType()).heads() / cachedHeads)}});
  return needs;
}

/// Nothing where the op cannot make that part of its result by itself.
std::optional<Needs> needsOf(Operation *op, const Part &part) {
  const auto only = [&](Part::Along along, const Needs &needs) {
    return part.along == along ? std::optional(needs) : std::nullopt;
  };
  return TypeSwitch<Operation *, std::optional<Needs>>(op)
      .Case([&](LinearOp linear) { return needsOfLinear(linear, part); })
      .Case([&](ReshapeOp reshape) { return needsOfReshape(reshape, part); })
      .Case([&](AttentionOp attention) { return only(Heads, needsOfAttention(attention, part)); })
      .Case([&](EmbedOp embed) { return Needs{{&embed.getTableMutable(), {Columns, part.cut}}}; })
      .Case<SwigluOp, ScaleOp, AddOp, ConvertOp>([&](auto) { return sameOfOperands(op, part); })
      .Case<SliceOp, ConcatOp, RopeOp, NormOp, CacheOp>([&](auto) { return only(Heads, sameOfOperands(op, part)); })
      .Default(std::nullopt);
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

bool PartBuilder::canBuild(Value value, const Part &part) {
  if (isWeight(value.getType()))
    return true;
  const std::optional<Needs> needs = needsOf(value.getDefiningOp(), part);
  return needs && llvm::all_of(*needs, [](const auto &need) { return canBuild(need.first->get(), need.second); });
}

Value PartBuilder::build(Value value, const Part &part) {
  for (const auto &[earlier, result] : built[value])
    if (earlier == part)
      return result;

  Operation *op = value.getDefiningOp();
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  Value result;
  if (isWeight(value.getType())) {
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
