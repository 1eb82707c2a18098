// Both sides of a hand-over, and the weights of offloaded experts.
#include "passes/lowering/CudaTiles.h"
#include "passes/lowering/GraphLowering.h"
#include "support/Arithmetic.h"

using namespace mlir;
using namespace mlac::model;
using namespace mlac::specs;

namespace mlac {
namespace {

/// With the 10 s in which a server reports a failure, a run ends within 30 s of a stall.
constexpr int64_t kPatienceMilliseconds = 15'000;

/// The mailbox of the graphs with one `max_tokens`: | flags | routing | input | reply |.
class Mailbox {
public:
  Mailbox(OpBuilder &builder, int64_t maxTokens, RoutingType routing, Tensor input)
      : builder(builder), maxTokens(maxTokens), slots(routing.getSlots()), inputType(input) {}

  Value flags() const { return at(0, sizeof(HandOver)); }
  Value routing() const { return at(kMailboxRoutingOffset, routingBytes()); }
  View input() const { return rows(kMailboxRoutingOffset + routingBytes(), inputType); }
  View reply(Tensor type) const { return rows(kMailboxRoutingOffset + routingBytes() + bytesOf(inputType), type); }

private:
  static int64_t headStrideOf(Tensor type) { return roundUp(type.width(), View::kFullAlignment); }
  int64_t routingBytes() const { return roundUp(4 * maxTokens * slots, plan::kAlignment); }
  int64_t bytesOf(Tensor type) const {
    return roundUp(4 * maxTokens * type.heads() * headStrideOf(type), plan::kAlignment);
  }
  Value at(int64_t offset, int64_t bytes) const {
    return plan::MailboxOp::create(builder, builder.getUnknownLoc(), bytes, offset);
  }
  View rows(int64_t offset, Tensor type) const {
    return {at(offset, bytesOf(type)), builder.getF32Type(), 0, type.heads() * headStrideOf(type),
            type.hasHeads() ? headStrideOf(type) : 0};
  }

  OpBuilder &builder;
  int64_t maxTokens, slots;
  Tensor inputType;
};

} // namespace

/// Declares the weights of the linears that take `routing`, and tells this graph where it finds them.
plan::ExpertsOp GraphLowering::placeExperts(Value routing) {
  SmallVector<Value> weights;
  for (Operation *op = routing.getDefiningOp(); op && weights.size() < routing.getNumUses(); op = op->getNextNode())
    if (auto linear = dyn_cast<AnyLinear>(op); linear && linear.getRouting() == routing)
      weights.push_back(linear.getWeight());
  SmallVector<Attribute> stacks, kernels;
  for (const Value weight : weights) {
    stacks.push_back(SymbolRefAttr::get(declarations.weight(weight, plan::Layout::Strips, /*onHost=*/true)));
    Call repack(context(), RepackSpec{.weights = cuda::formatOf(weight)}, {});
    repack.work.op = StreamOp::getOperationName();
    kernels.push_back(SymbolRefAttr::get(declarations.kernel(repack)));
  }
  plan::ExpertsOp experts = declarations.experts(builder.getArrayAttr(stacks), builder.getArrayAttr(kernels),
                                                 cast<RoutingType>(routing.getType()).getChosen());
  places[routing] = plan::PlacesOp::create(builder, graph.getLoc(), experts.getSymName());
  if (gpu)
    for (const auto [stack, weight] : llvm::enumerate(weights))
      pools[weight] = plan::PoolOp::create(builder, graph.getLoc(), experts.getSymName(), static_cast<int64_t>(stack));
  return experts;
}

void GraphLowering::lowerStart(StartOp op) {
  const RoutingType type = op.getRouting().getType();
  const Mailbox mailbox(builder, maxTokens, type, op.getInput());
  placeExperts(op.getHeld());
  copy(viewOf(op.getInput()), op.getInput(), mailbox.input(), op.getInput());
  const Routes routed = routesOf(op.getRouting());
  routes[op.getHeld()] = routed;
  Call start = call(StartSpec{.slots = type.getSlots()},
                    {.slotExperts = routed.experts, .hostExperts = mailbox.routing(), .flags = mailbox.flags()});
  start.blocks = {builder.getAffineConstantExpr(1)};
  launch(start).setStartsAttr(op.getGraphAttr());
}

void GraphLowering::lowerWait(WaitOp op) {
  const RoutingType type = op.getRouting().getType();
  const Mailbox mailbox(builder, maxTokens, type, op.getRouting().getDefiningOp<StartOp>().getInput());
  Call wait = call(WaitSpec{.patienceMilliseconds = kPatienceMilliseconds}, {.flags = mailbox.flags()});
  wait.blocks = {builder.getAffineConstantExpr(1)};
  launch(wait);

  const Routes routed = routesOf(op.getRouting());
  const View input = viewOf(op.getInput());
  const View reply = mailbox.reply(op.getInput());
  const View residual = viewOf(op.getResidual());
  const View output = place(op);
  const CollectSpec spec = {.width = Tensor(op.getType()).width(),
                            .slots = type.getSlots(),
                            .input = input,
                            .reply = reply,
                            .output = output,
                            .residual = residual};
  Call collect = call(spec, {.input = input,
                             .reply = reply,
                             .slotExperts = routed.experts,
                             .places = places.at(op.getRouting()),
                             .slotWeights = routed.weights,
                             .residual = residual,
                             .output = output});
  collect.work.rowBytes = 4 * spec.width * (spec.slots + 2);
  collect.blocks = {sizes.tokens * spec.rowBlocks()};
  launch(collect);
}

/// The launch that works the routing out stands for the op, since no expert is read before it.
void GraphLowering::lowerStream(StreamOp op) {
  const plan::ExpertsOp experts = placeExperts(op.getHeld());
  const Routes routed = routesOf(op.getRouting());
  routes[op.getHeld()] = routed;
  cast<plan::LaunchOp>(*routed.experts.user_begin()).setStreamsAttr(SymbolRefAttr::get(experts));
}

void GraphLowering::lowerReceive(ReceiveOp op) {
  const Mailbox mailbox(builder, maxTokens, op.getRouting().getType(), op.getInput());
  cast<plan::ProgramOp>(builder.getBlock()->getParentOp())
      .setHostAttr(SymbolRefAttr::get(placeExperts(op.getRouting())));
  views.insert({op.getInput(), mailbox.input()});
  routes[op.getRouting()] = {mailbox.routing(), nullptr};
  const Value slots = cast<ReplyOp>(graph.getBody()->back()).getSlots();
  destinations.insert({slots, mailbox.reply(slots)});
}

} // namespace mlac
