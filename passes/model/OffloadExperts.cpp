// Placement: the routed experts' weights go to the host, and so does their arithmetic in all but large steps.
#include "dialects/model/Linear.h"
#include "passes/PassBase.h"
#include "passes/lowering/CudaTiles.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_OFFLOADEXPERTS
#include "passes/Passes.h.inc"

namespace {

/// A host multiplies about this many rows with a matrix in the time that the matrix takes to cross the bus.
constexpr int64_t kMostHostRows = 16;
/// Up to here, steps are mostly batches of decodes. They keep their CUDA graphs, which a stream cannot be part of.
constexpr int64_t kMostBatchTokens = 128;

/// The ops that a routing leads to, up to the sum of their slots.
struct Experts {
  CombineOp combine;
  llvm::SetVector<Operation *> ops; ///< in order

  static FailureOr<Experts> endingIn(CombineOp combine) {
    const TypedValue<RoutingType> routing = combine.getRouting();
    Experts experts = {combine, {}};
    const auto follows = [&](Value value) { return value == routing || experts.ops.contains(value.getDefiningOp()); };
    for (Operation *op = routing.getDefiningOp(); op != combine; op = op->getNextNode())
      if (llvm::any_of(op->getOperands(), follows))
        experts.ops.insert(op);
    const auto staysInside = [&](Operation *op) {
      return op->getNumResults() == 1 && llvm::all_of(op->getUsers(), [&](Operation *user) {
               return user == combine || experts.ops.contains(user);
             });
    };
    if (!routing.getDefiningOp<RouteOp>() || routing.getType().getShared() != 0 || !follows(combine.getInput()) ||
        !staysInside(routing.getDefiningOp()) || !llvm::all_of(experts.ops, staysInside) ||
        llvm::none_of(experts.ops, llvm::IsaPred<AnyLinear>))
      return combine.emitOpError("must be the only use of a route's own experts, for them to be offloaded");
    return experts;
  }

  /// Such as "model.layers.3.mlp.experts".
  StringRef name() const {
    auto first = cast<AnyLinear>(*llvm::find_if(ops, llvm::IsaPred<AnyLinear>));
    return cast<StringAttr>(first.getLayers()[0]).getValue().split(".*").first;
  }
};

/// Whether the two differ at most in their type, as the copies do that assign-precision makes of a norm.
bool isSameInput(Value a, Value b) {
  auto first = a.getDefiningOp<NormOp>(), second = b.getDefiningOp<NormOp>();
  return a == b || (first && second && llvm::equal(first->getOperands(), second->getOperands()) &&
                    first.getEpsilonAttr() == second.getEpsilonAttr());
}

/// Copies experts into a graph for the host, with the CPU's kernels and in f32.
class Outliner {
public:
  Outliner(const Experts &experts, GraphOp host) : experts(experts), builder(host) {
    builder.createBlock(&host.getRegion());
  }

  /// Returns the activation that the host needs.
  FailureOr<Value> run() {
    CombineOp combine = experts.combine;
    for (Operation *op : experts.ops) // in order, so that both devices number the weights alike
      copyOf(op->getResult(0));
    ReplyOp::create(builder, combine.getLoc(), copyOf(combine.getInput()));
    if (!llvm::all_of(inputs, [&](Value other) { return isSameInput(inputs.front(), other); }) ||
        Tensor(inputs.front()).hasHeads())
      return combine.emitOpError("needs experts with one input, for them to be offloaded");
    return inputs.front();
  }

private:
  Value copyOf(Value value) {
    if (copies.contains(value))
      return copies.lookup(value);
    Operation *op = value.getDefiningOp();
    if (!experts.ops.contains(op) && !isWeightOp(op) && !isa<PadOp>(op))
      return receive(value);
    for (const Value operand : op->getOperands()) // an activation comes first, and so the routing is known in time
      copyOf(operand);
    Value copy = builder.clone(*op, copies)->getResult(0);
    if (isActivation(copy.getType()))
      copy.setType(Tensor(copy).withElement(builder.getF32Type()));
    if (auto linear = copy.getDefiningOp<AnyLinear>())
      copy = withCpuKernel(linear);
    copies.map(value, copy);
    return copy;
  }

  Value receive(Value input) {
    if (inputs.empty()) {
      const Value routing = CombineOp(experts.combine).getRouting();
      const OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(builder.getBlock());
      received = ReceiveOp::create(builder, input.getLoc(), Tensor(input).withElement(builder.getF32Type()),
                                   routing.getType());
      copies.map(routing, received.getRouting());
    }
    inputs.push_back(input);
    copies.map(input, received.getInput());
    return received.getInput();
  }

  Value withCpuKernel(AnyLinear op) {
    Linear linear(op);
    if (Tensor(linear.weight).isQuantised() && !cpuTileRule().violation(linear.weight)) {
      linear.opName = TiledLinearOp::getOperationName();
      linear.reason = nullptr;
    }
    const Value output = linear.build(builder, op.getLoc()).getOutput();
    op.erase();
    return output;
  }

  const Experts &experts;
  OpBuilder builder;
  IRMapping copies;
  ReceiveOp received;
  SmallVector<Value> inputs;
};

/// add(b, add(combine(x), a)) -> Sum(x) residual(add(b, a)). So the shared experts come before the wait, and run beside
/// the host.
template <class Sum> void sumLast(CombineOp combine) {
  IRRewriter rewriter(combine);
  SmallVector<Operation *> replaced = {combine};
  Value residual = combine.getResidual();
  while (replaced.back()->hasOneUse() && isa<AddOp>(*replaced.back()->user_begin())) {
    auto add = cast<AddOp>(*replaced.back()->user_begin());
    const Value other = add.getLhs().getDefiningOp() == replaced.back() ? add.getRhs() : add.getLhs();
    rewriter.setInsertionPoint(add);
    residual = residual ? AddOp::create(rewriter, add.getLoc(), add.getType(), other, residual).getResult() : other;
    replaced.push_back(add);
  }
  rewriter.replaceAllOpUsesWith(replaced.back(), Sum::create(rewriter, combine.getLoc(), combine.getType(),
                                                             combine.getInput(), combine.getRouting(), residual)
                                                     .getResult());
  for (Operation *op : llvm::reverse(replaced))
    op->erase();
}

class Placer {
public:
  LogicalResult place(GraphOp graph, CombineOp combine) {
    const std::optional<Experts> experts = Experts::endingIn(combine);
    if (!experts)
      return failure();
    TypedValue<RoutingType> routing = combine.getRouting();
    const int64_t tokens = graph.getMaxTokens().value_or(1);
    const bool streams = tokens > kMostBatchTokens && cuda::rowsPerMatrix(routing.getType(), tokens) > kMostHostRows;
    OpBuilder builder(experts->ops.front());
    Operation *handOver =
        streams ? StreamOp::create(builder, combine.getLoc(), routing.getType(), routing) : start(graph, *experts);
    if (!handOver)
      return failure();
    routing.replaceAllUsesExcept(handOver->getResult(0), handOver);
    (streams ? sumLast<CombineOp> : sumLast<WaitOp>)(combine);
    return success();
  }

private:
  /// Graphs that differ only in their contexts share the host's.
  Operation *start(GraphOp graph, const Experts &experts) {
    CombineOp combine = experts.combine;
    OpBuilder builder(graph);
    const std::string name = (experts.name() + ".host_" + Twine(graph.getMaxTokens().value_or(1))).str();
    auto host = GraphOp::create(builder, combine.getLoc(), name, graph.getMaxTokensAttr(), nullptr, /*draft=*/false,
                                /*host=*/true);
    const std::optional<Value> input = Outliner(experts, host).run();
    if (!hostGraphs.insert(host.getSymNameAttr()).second)
      host.erase();
    if (!input)
      return nullptr;
    builder.setInsertionPoint(experts.ops.front());
    return StartOp::create(builder, combine.getLoc(), combine.getRouting().getType(), name, *input,
                           combine.getRouting());
  }

  DenseSet<Attribute> hostGraphs;
};

struct OffloadExperts : RecordedPass<impl::OffloadExpertsBase<OffloadExperts>> {
  LogicalResult transform(ModuleOp module) override {
    if (const OptionsAttr options = optionsOf(module); !options.offloads() || options.getRanks() > 1)
      return emitError(module.getLoc(), "offload-experts needs options with a host_arch and one rank");
    Placer placer;
    for (GraphOp graph : llvm::to_vector(module.getOps<GraphOp>())) {
      if (!graph.getMaxTokens())
        return graph.emitOpError("has no max_tokens to place its experts by; run split-programs first");
      for (const CombineOp combine : llvm::to_vector(graph.getOps<CombineOp>()))
        if (failed(placer.place(graph, combine)))
          return failure();
    }
    return success();
  }
};

} // namespace
} // namespace mlac
