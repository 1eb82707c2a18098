#include "dialects/model/Linear.h"

#include "support/Error.h"

using namespace mlir;

namespace mlac::model {

Linear::Linear(ArrayAttr layers, Value input, Value weight)
    : layers(layers), input(input), weight(weight), outputElement(Tensor(input).getElementType()) {}

Linear::Linear(AnyLinear op)
    : opName(op->getName().getStringRef()), layers(op.getLayers()), input(op.getInput()), weight(op.getWeight()),
      routing(op.getRouting()), bias(op.getBias()), norm(op.getNorm()), residual(op.getResidual()),
      epsilon(op.getEpsilonAttr()), limit(op.getLimitAttr()), gated(op.getGated()), combined(op.getCombined()),
      precise(op.getPrecise()), reason(op.getReasonAttr()), outputElement(op.getOutput().getType().getElementType()) {}

Tensor Linear::outputType() const {
  const Tensor matrix(weight);
  const int64_t width = matrix.rows() / (gated ? 2 : 1);
  if (!matrix.isStack() || combined)
    return activationType(outputElement, width);
  return activationType(outputElement, routing ? cast<RoutingType>(routing.getType()).getSlots() : matrix.matrices(),
                        width);
}

AnyLinear Linear::build(OpBuilder &builder, Location location) const {
  const auto create = [&]<class Op>(std::type_identity<Op>) -> AnyLinear {
    return Op::create(builder, location, outputType(), layers, input, weight, routing, bias, norm, residual, epsilon,
                      gated, limit, combined, precise, reason);
  };
  if (opName == MarlinLinearOp::getOperationName())
    return create(std::type_identity<MarlinLinearOp>());
  if (opName == TiledLinearOp::getOperationName())
    return create(std::type_identity<TiledLinearOp>());
  if (opName == FallbackLinearOp::getOperationName())
    return create(std::type_identity<FallbackLinearOp>());
  return create(std::type_identity<LinearOp>());
}

ArrayRef<int64_t> TileRule::groupsFor(Tensor weight) {
  static constexpr std::array<int64_t, 4> kGroups = {16, 32, 64, 128};
  return ArrayRef(kGroups).drop_front(isFp4(weight.coding()) ? 0 : 1);
}

std::optional<std::string> TileRule::violation(Tensor weight) const {
  if (weight.rows() % rowMultiple != 0)
    return concat("N = ", weight.rows(), " is not divisible by ", rowMultiple);
  if (weight.columns() % columnMultiple != 0)
    return concat("K = ", weight.columns(), " is not divisible by ", columnMultiple);
  if (weight.columns() % weight.group() != 0)
    return concat("K = ", weight.columns(), " is not divisible by the group size ", weight.group());
  if (weight.group() == weight.columns() || takesGroupOf(weight))
    return std::nullopt;
  std::string allowed;
  for (const int64_t group : groupsFor(weight))
    allowed += concat(group, ", ");
  return concat("the group size ", weight.group(), " is not ", allowed, "or all of K");
}

const TileRule &marlinRule() {
  static const TileRule rule = {64, 128};
  return rule;
}

const TileRule &cpuTileRule() {
  static const TileRule rule = {16, 32};
  return rule;
}

namespace {

LogicalResult verifyForm(const Linear &linear, Operation *op) {
  const Tensor input(linear.input);
  const Tensor weight(linear.weight);
  if (weight.getRank() == 1)
    return op->emitOpError("needs a matrix, not ") << linear.weight.getType();
  if (input.width() != weight.columns())
    return op->emitOpError("has an input of width ") << input.width() << " and a weight with K = " << weight.columns();
  if (!linear.routing) {
    if (input.hasHeads() != weight.isStack() || input.heads() != weight.matrices())
      return op->emitOpError("needs one matrix for each head of the input");
    return success();
  }
  const auto routing = cast<RoutingType>(linear.routing.getType());
  if (!weight.isStack() || weight.matrices() != routing.getMatrices())
    return op->emitOpError("routes to ") << routing.getMatrices() << " experts and has " << weight.matrices();
  if (input.hasHeads() && input.heads() != routing.getSlots())
    return op->emitOpError("has an input for ") << input.heads() << " slots and a routing with " << routing.getSlots();
  return success();
}

LogicalResult verifyAttachments(const Linear &linear, Operation *op) {
  const Tensor input(linear.input);
  const Tensor weight(linear.weight);
  if (static_cast<bool>(linear.norm) != static_cast<bool>(linear.epsilon))
    return op->emitOpError("needs a norm and its epsilon together");
  if (linear.norm && (input.hasHeads() || Tensor(linear.norm).rows() != input.width()))
    return op->emitOpError("needs a norm as wide as its input, which must have no heads");
  if (linear.bias && (weight.isStack() || Tensor(linear.bias).rows() != weight.rows()))
    return op->emitOpError("needs a bias for each row of a single matrix");
  if (linear.gated && weight.rows() % 2 != 0)
    return op->emitOpError("is gated, and so needs an even N, not ") << weight.rows();
  if (linear.limit && !linear.gated)
    return op->emitOpError("has a limit and no gate");
  if (linear.combined && (!linear.routing || !input.hasHeads() || linear.gated))
    return op->emitOpError("can combine only experts that each have an input of their own, and no gate");
  if (linear.residual &&
      (linear.outputType().hasHeads() || Tensor(linear.residual).getShape() != linear.outputType().getShape()))
    return op->emitOpError("needs a residual of its output's shape, which must have no heads");
  if (linear.precise && (weight.isStack() || weight.isQuantised() || linear.bias || linear.gated || linear.residual))
    return op->emitOpError("is precise, and so takes one unquantised matrix and nothing else but a norm");
  return success();
}

LogicalResult verifyLinear(AnyLinear op) {
  const Linear linear(op);
  if (!isa_and_present<GraphOp>(op->getParentOp()))
    return op.emitOpError("must stand in a model.graph");
  if (linear.layers.empty())
    return op.emitOpError("names no layer");
  if (failed(verifyForm(linear, op)) || failed(verifyAttachments(linear, op)))
    return failure();
  if (op.getOutput().getType() != linear.outputType())
    return op.emitOpError("gives ") << Type(linear.outputType()) << ", not " << op.getOutput().getType();
  return success();
}

LogicalResult verifyQuantised(AnyLinear op, const TileRule *rule) {
  if (failed(verifyLinear(op)))
    return failure();
  if (!Tensor(op.getWeight()).isQuantised())
    return op.emitOpError("needs a quantised weight");
  if (const auto violation = rule ? rule->violation(op.getWeight()) : std::nullopt)
    return op.emitOpError("cannot take this weight: ") << *violation;
  return success();
}

} // namespace

LogicalResult LinearOp::verify() { return verifyLinear(*this); }
LogicalResult MarlinLinearOp::verify() { return verifyQuantised(*this, &marlinRule()); }
LogicalResult TiledLinearOp::verify() { return verifyQuantised(*this, &cpuTileRule()); }
LogicalResult FallbackLinearOp::verify() { return verifyQuantised(*this, nullptr); }

} // namespace mlac::model
