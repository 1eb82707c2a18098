// The verifiers of OffloadOps.td.
#include "dialects/model/Shapes.h"

using namespace mlir;

namespace mlac::model {

bool isOffloaded(Value routing) {
  return routing && isa_and_present<StartOp, StreamOp, ReceiveOp>(routing.getDefiningOp());
}

LogicalResult StartOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto host = symbols.lookupNearestSymbolFrom<GraphOp>(*this, getGraphAttr());
  auto own = dyn_cast<GraphOp>((*this)->getParentOp());
  auto receive = host ? dyn_cast<ReceiveOp>(host.getBody()->front()) : nullptr;
  if (!receive || !own || own.getHost() || host.getMaxTokens() != own.getMaxTokens())
    return emitOpError("needs a host's graph with the max_tokens of its own, which ") << getGraphAttr() << " is not";
  if (receive.getRouting().getType() != getRouting().getType() ||
      receive.getInput().getType().getShape() != getInput().getType().getShape())
    return emitOpError("has another input or routing than ") << getGraphAttr() << " receives";
  const Type reply = host.getBody()->back().getOperand(0).getType();
  for (Operation *user : getHeld().getUsers())
    if (auto wait = dyn_cast<WaitOp>(user);
        wait && wait.getInput().getType().getShape() != cast<ShapedType>(reply).getShape())
      return wait.emitOpError("has an input of another shape than the host's reply, ") << reply;
  if (llvm::count_if(getHeld().getUsers(), llvm::IsaPred<WaitOp>) != 1)
    return emitOpError("needs one model.wait");
  return success();
}

LogicalResult WaitOp::verify() {
  if (!getRouting().getDefiningOp<StartOp>())
    return emitOpError("needs the routing of a model.start");
  return verifyCombination(*this, getInput(), getRouting().getType(), getResidual());
}

LogicalResult ReceiveOp::verify() {
  auto graph = cast<GraphOp>((*this)->getParentOp());
  if (!graph.getHost() || (*this)->getPrevNode() || !isa<ReplyOp>(graph.getBody()->back()))
    return emitOpError("must begin a host's graph, which ends in model.reply");
  if (const Tensor input(getInput()); input.hasHeads() || !input.getElementType().isF32())
    return emitOpError("gives an input of f32 without heads, not ") << Type(input);
  return success();
}

LogicalResult ReplyOp::verify() {
  auto receive = dyn_cast<ReceiveOp>((*this)->getBlock()->front());
  if (!receive)
    return emitOpError("needs a graph that begins with model.receive");
  if (const Tensor slots(getSlots()); !slots.hasHeads() || !slots.getElementType().isF32() ||
                                      slots.heads() != receive.getRouting().getType().getSlots())
    return emitOpError("needs a row of f32 for each slot, not ") << Type(slots);
  return success();
}

} // namespace mlac::model
