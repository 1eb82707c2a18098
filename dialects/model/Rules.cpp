// The ops' rules for row spaces, sharding and precision.
#include "dialects/model/Shapes.h"
#include "support/Arithmetic.h"

using namespace mlir;
using mlac::specs::RowSpace;

namespace mlac::model {

// Row spaces.

namespace {

LogicalResult refuseRows(Operation *op, RowSpace space) {
  return op->emitOpError("needs a row for each token, and so cannot follow ")
         << (space == RowSpace::Outputs ? OutputRowsOp::getOperationName() : DecodeRowsOp::getOperationName());
}

/// For an op that picks the rows of `picked` from the step's tokens.
FailureOr<RowSpace> pickRows(Operation *op, RowSpace picked, const RowSpaces &spaces) {
  if (failed(rules::tokenRows(op, op->getOperands(), spaces)))
    return failure();
  return picked;
}

} // namespace

FailureOr<RowSpace> rules::commonRows(Operation *op, ValueRange operands, const RowSpaces &spaces) {
  std::optional<RowSpace> common;
  for (const Value operand : operands) {
    if (isWeight(operand.getType()) || isa<HistoryType>(operand.getType()))
      continue;
    const RowSpace own = spaces.lookup(operand);
    if (common.value_or(own) != own)
      return op->emitOpError("mixes rows from before and after model.output_rows or model.decode_rows");
    common = own;
  }
  return common.value_or(RowSpace::Tokens);
}

FailureOr<RowSpace> rules::tokenRows(Operation *op, ValueRange operands, const RowSpaces &spaces) {
  const std::optional<RowSpace> space = commonRows(op, operands, spaces);
  if (!space)
    return failure();
  if (*space != RowSpace::Tokens)
    return refuseRows(op, *space);
  return *space;
}

FailureOr<RowSpace> OutputRowsOp::inferRowSpace(const RowSpaces &spaces) {
  return pickRows(*this, RowSpace::Outputs, spaces);
}

FailureOr<RowSpace> DecodeRowsOp::inferRowSpace(const RowSpaces &spaces) {
  return pickRows(*this, RowSpace::Decodes, spaces);
}

/// The decoding rows come first among the tokens, so they too know their positions.
FailureOr<RowSpace> AttentionOp::inferRowSpace(const RowSpaces &spaces) {
  if (listsKeys())
    return rules::tokenRows(*this, getOperands(), spaces);
  if (spaces.lookup(getQuery()) == RowSpace::Outputs)
    return refuseRows(*this, RowSpace::Outputs);
  return rules::commonRows(*this, getOperands(), spaces);
}

FailureOr<RowSpace> ExpandingAttentionOp::inferRowSpace(const RowSpaces &spaces) {
  if (spaces.lookup(getDecoded()) != RowSpace::Decodes)
    return emitOpError("needs decoded rows that follow model.decode_rows");
  const std::array<Value, 2> queries = {getOwnQuery(), getSharedQuery()};
  return rules::tokenRows(*this, queries, spaces);
}

FailureOr<RowSpace> OutputOp::inferRowSpace(const RowSpaces &spaces) {
  if (spaces.lookup(getLogits()) != RowSpace::Outputs)
    return emitOpError("needs logits that follow model.output_rows");
  if (getState() && spaces.lookup(getState()) != RowSpace::Tokens)
    return emitOpError("needs a state for each token");
  return rules::commonRows(*this, getOperands().take_front(2), spaces);
}

// Sharding.

using enum Part::Along;

Needs rules::samePartOfOperands(Operation *op, const Part &part) {
  Needs needs;
  for (OpOperand &operand : op->getOpOperands())
    if (isActivation(operand.get().getType()) && (part.along == Width || Tensor(operand.get()).hasHeads()))
      needs.emplace_back(&operand, part);
  return needs;
}

std::optional<Needs> EmbedOp::needsFor(const Part &part) { return Needs{{&getTableMutable(), {Columns, part.cut}}}; }

std::optional<Needs> LinearOp::needsFor(const Part &part) {
  if (part.along == Heads && !getRouting() && getWeight().getDefiningOp<SplitOp>() &&
      getWeight().getDefiningOp<SplitOp>().getAxis() == Axis::Rows)
    return Needs{{&getInputMutable(), part}, {&getWeightMutable(), part}};
  if (part.along != Width || getGated() || getResidual())
    return std::nullopt;
  Needs needs = {{&getWeightMutable(), {Rows, part.cut}}};
  if (getBias())
    needs.push_back({&getBiasMutable()[0], {Rows, part.cut}});
  return needs;
}

std::optional<Needs> ReshapeOp::needsFor(const Part &part) {
  const Tensor from(getInput());
  const Tensor to(getType());
  if (part.along == Heads && !from.hasHeads())
    return Needs{{&getInputMutable(), {Width, part.cut.times(to.width())}}};
  if (part.along == Heads && to.width() % from.width() == 0)
    return Needs{{&getInputMutable(), {Heads, part.cut.times(to.width() / from.width())}}};
  if (const std::optional<Cut> heads = part.cut.over(from.width()); heads && from.hasHeads() && !to.hasHeads())
    return Needs{{&getInputMutable(), {Heads, *heads}}};
  return std::nullopt;
}

/// A rank has whole groups of the heads that share a cached head, or a part of one group. So ranks may share one.
std::optional<Needs> AttentionOp::needsFor(const Part &part) {
  if (part.along != Heads)
    return std::nullopt;
  Needs needs = {{&getQueryMutable(), part}};
  if (const int64_t cachedHeads = getHistory().getType().getHeads(); cachedHeads > 1) {
    const int64_t groupHeads = Tensor(getType()).heads() / cachedHeads;
    Part cached = part;
    for (auto [first, size] : llvm::zip(cached.cut.firsts, cached.cut.sizes)) {
      first /= groupHeads;
      size = divideUp(size, groupHeads);
    }
    needs.emplace_back(&getHistoryMutable(), cached);
    if (getRecent())
      needs.emplace_back(&getRecentMutable()[0], cached);
  }
  if (getSinks())
    needs.push_back({&getSinksMutable()[0], {Rows, part.cut}});
  return needs;
}

// Precision.

PrecisionConstraints::PrecisionConstraints(Block &graph) {
  for (PrecisionRule op : graph.getOps<PrecisionRule>())
    op.constrainPrecision(*this);
}

DenseSet<Value> PrecisionConstraints::solve() const {
  DenseSet<Value> full;
  for (SmallVector<Value> pending = seeds; !pending.empty();)
    if (const Value value = pending.pop_back_val(); full.insert(value).second)
      llvm::append_range(pending, followers.lookup(value));
  return full;
}

void rules::constrainLinear(Operation *op, PrecisionConstraints &constraints) {
  if (auto linear = cast<AnyLinear>(op); linear.getPrecise() || linear.getResidual())
    constraints.keepFull(linear.getOutput());
}

void ScaleOp::constrainPrecision(PrecisionConstraints &constraints) { constraints.passOn(getInput(), getResult()); }

} // namespace mlac::model
