// The verifiers of WeightOps.td.
#include "dialects/model/Shapes.h"

using namespace mlir;

namespace mlac::model {
namespace {

LogicalResult expectResult(Operation *op, Type expected) {
  const Type actual = op->getResult(0).getType();
  return actual == expected ? success() : op->emitOpError("gives ") << expected << ", not " << actual;
}

} // namespace

bool isWeightOp(Operation *op) { return op->getName().getStringRef().starts_with("model.weight."); }

StringRef sourceOf(Value weight) {
  Operation *op = weight.getDefiningOp();
  while (op->getNumOperands() > 0)
    op = op->getOperand(0).getDefiningOp();
  auto load = dyn_cast<LoadOp>(op);
  return load ? load.getWeight() : "";
}

LogicalResult WeightOp::verify() {
  if (getSymName().count('*') != (Tensor(getType()).isStack() ? 1 : 0))
    return emitOpError("needs one * in its name if it is a stack, and none otherwise");
  if (getInputOrder() && !Tensor(getType()).isQuantised())
    return emitOpError("has an input order, and no groups to sort by");
  return success();
}

LogicalResult LoadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto declaration = symbols.lookupNearestSymbolFrom<WeightOp>(*this, getWeightAttr());
  return declaration ? expectResult(*this, declaration.getType()) : emitOpError("finds no weight ") << getWeightAttr();
}

LogicalResult ConstantOp::verify() {
  const int64_t length = getValues().size() == 1 ? Tensor(getType()).rows() : std::ssize(getValues());
  return expectResult(*this, RankedTensorType::get({length}, Float32Type::get(getContext())));
}

LogicalResult DecodeOp::verify() {
  return expectResult(*this, RankedTensorType::get(getInput().getType().getShape(), getType().getElementType()));
}

LogicalResult QuantiseOp::verify() {
  const Tensor result(getType());
  if (!(result.hasCoding(Coding::Int4) || result.hasCoding(Coding::Int8)) ||
      result.getShape() != getInput().getType().getShape())
    return emitOpError("needs an int4 or int8 result of its input's shape");
  return success();
}

LogicalResult SplitOp::verify() {
  const Tensor input(getInput());
  const int64_t parts = Tensor(getType()).matrices();
  const bool byRows = getAxis() == Axis::Rows;
  if (input.getRank() != 2 || (byRows ? input.rows() : input.columns()) % parts != 0)
    return emitOpError("cannot cut ") << getInput().getType() << " into " << parts << " equal parts";
  if (!byRows && input.isQuantised() && input.columns() / parts % input.group() != 0)
    return emitOpError("cannot cut through a group of ") << input.group();
  return expectResult(
      *this, input.clone({parts, input.rows() / (byRows ? parts : 1), input.columns() / (byRows ? 1 : parts)}));
}

LogicalResult TakeRowsOp::verify() {
  const Tensor input(getInput());
  const int64_t rows = Tensor(getType()).rows();
  if (getFirst() + rows > input.rows())
    return emitOpError("takes ") << rows << " rows from row " << getFirst() << " of " << input.rows();
  return expectResult(*this, input.withRows(rows));
}

Tensor shardType(Tensor weight, Axis axis, int64_t size, int64_t sections) {
  if (axis == Axis::Rows)
    return weight.withRows(sections * size);
  const Tensor narrow = weight.withWidth(sections * size);
  return weight.group() * sections == weight.columns() ? narrow.withGroup(size) : narrow;
}

LogicalResult ShardOp::verify() {
  const Tensor input(getInput());
  const int64_t ranks = optionsOf(*this).getRanks();
  if (std::ssize(getFirsts()) != ranks || std::ssize(getSizes()) != ranks)
    return emitOpError("needs a share for each of ") << ranks << " ranks";
  const bool byRows = getAxis() == Axis::Rows;
  const int64_t length = byRows ? input.rows() : input.columns();
  if (length % getSections() != 0 || (!byRows && input.getRank() == 1))
    return emitOpError("cannot cut ") << getInput().getType() << " into " << getSections() << " equal sections";

  const int64_t section = length / getSections();
  const int64_t group = byRows || !input.isQuantised() || input.group() == section ? 1 : input.group();
  const auto isBetweenGroups = [&](int64_t place) { return place % group == 0 || place == length; };
  for (const auto [first, size] : llvm::zip(getFirsts(), getSizes())) {
    if (first < 0 || size < 0 || size > section - first)
      return emitOpError("takes ") << size << " from " << first << " of " << section;
    if (first % group != 0 || !isBetweenGroups(first + size) || !isBetweenGroups(section))
      return emitOpError("cannot cut through a group of ") << group;
  }
  return expectResult(*this, shardType(input, getAxis(), *llvm::max_element(getSizes()), getSections()));
}

LogicalResult TransposeOp::verify() {
  const Tensor input(getInput());
  if (input.isQuantised() || input.getRank() == 1)
    return emitOpError("needs unquantised matrices");
  return expectResult(*this, input.withRows(input.columns()).withWidth(input.rows()));
}

LogicalResult PadWeightOp::verify() {
  const Tensor input(getInput());
  const Tensor result(getType());
  const bool keepsOneGroup = input.group() == input.columns() && result.group() == result.columns();
  if (result.getRank() != input.getRank() || result.matrices() != input.matrices() || result.rows() < input.rows() ||
      result.columns() < input.columns() || result.getElementType() != input.getElementType() ||
      result.coding() != input.coding() || (result.group() != input.group() && !keepsOneGroup))
    return emitOpError("can only add rows and columns");
  return success();
}

LogicalResult JoinOp::verify() {
  const Tensor first(getFirst());
  const Tensor second(getSecond());
  if (second != first.withRows(second.rows()))
    return emitOpError("needs weights that differ only in their number of rows");
  return expectResult(*this, first.withRows(first.rows() + second.rows()));
}

LogicalResult InterleaveOp::verify() {
  const Tensor first(getFirst());
  if (getSecond().getType() != first)
    return emitOpError("needs two weights of one type");
  return expectResult(*this, first.withRows(2 * first.rows()));
}

LogicalResult StackOp::verify() {
  const Tensor first(getFirst());
  const Tensor second(getSecond());
  if (!first.isStack() || second != first.withDimension(0, second.matrices()))
    return emitOpError("needs stacks that differ only in their number of matrices");
  return expectResult(*this, first.withDimension(0, first.matrices() + second.matrices()));
}

} // namespace mlac::model
