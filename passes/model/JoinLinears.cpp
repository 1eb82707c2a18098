// Fusion that changes weights: fewer, larger matrices mean fewer launches and fuller grids.
#include "dialects/model/Linear.h"
#include "passes/PassBase.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_JOINLINEARS
#include "passes/Passes.h.inc"

namespace {

ArrayAttr joinLayers(AnyLinear first, AnyLinear second) {
  return ArrayAttr::get(first.getContext(),
                        llvm::to_vector(llvm::concat<const Attribute>(first.getLayers(), second.getLayers())));
}

/// Whether the op does no more than its product, a bias and perhaps a gate.
bool isUnfused(AnyLinear op) { return !op.getNorm() && !op.getResidual() && !op.getCombined() && !op.getPrecise(); }

/// Whether the two would be one op if their weights had the same rows.
bool canJoin(AnyLinear first, AnyLinear second) {
  const Tensor firstWeight(first.getWeight());
  const auto biasElement = [](AnyLinear op) {
    return op.getBias() ? op.getBias().getType().getElementType() : nullptr;
  };
  return first != second && first->getName() == second->getName() && isUnfused(first) && isUnfused(second) &&
         !first.getGated() && !second.getGated() && first.getInput() == second.getInput() &&
         first.getRouting() == second.getRouting() && biasElement(first) == biasElement(second) &&
         first.getOutput().getType().getElementType() == second.getOutput().getType().getElementType() &&
         firstWeight == Tensor(second.getWeight()).withRows(firstWeight.rows());
}

/// `first`, with its weight and bias put together with those of `second` by a `Pair`.
template <class Pair> Linear joined(PatternRewriter &rewriter, AnyLinear first, AnyLinear second) {
  const auto pair = [&](Value a, Value b) -> Value {
    return Pair::create(rewriter, first.getLoc(), Tensor(a).withRows(Tensor(a).rows() + Tensor(b).rows()), a, b);
  };
  Linear linear(first);
  linear.layers = joinLayers(first, second);
  linear.weight = pair(first.getWeight(), second.getWeight());
  if (linear.bias)
    linear.bias = pair(first.getBias(), second.getBias());
  return linear;
}

/// swiglu(linear(x, G), linear(x, U)) -> linear(x, interleave(G, U)) gated.
/// Interleaved, an output's gate and its up land in the same thread.
struct JoinGate : OpRewritePattern<SwigluOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(SwigluOp op, PatternRewriter &rewriter) const override {
    auto gate = soleProducer<AnyLinear>(op.getGate());
    auto up = soleProducer<AnyLinear>(op.getUp());
    if (!gate || !up || !canJoin(gate, up))
      return failure();
    Linear linear = joined<InterleaveOp>(rewriter, gate, up);
    linear.gated = true;
    linear.limit = op.getLimitAttr();
    linear.outputElement = op.getType().getElementType();
    rewriter.replaceOp(op, linear.build(rewriter, op.getLoc()));
    return success();
  }
};

/// down(gated(x)), of which nothing else uses any part.
struct Mlp {
  AnyLinear up, down;

  static std::optional<Mlp> match(Value result) {
    auto down = soleProducer<AnyLinear>(result);
    auto up = down ? soleProducer<AnyLinear>(down.getInput()) : nullptr;
    if (!up || !up.getGated() || down.getGated() || up.getRouting() != down.getRouting() || !isUnfused(up) ||
        !isUnfused(down) || up.getBias() || down.getBias())
      return std::nullopt;
    return Mlp{up, down};
  }
};

/// An MLP that is n times as wide as the routed experts equals the sum of n experts. As slots that every token
/// takes, they ride in the experts' two launches instead of needing two of their own.
struct JoinSharedExperts : OpRewritePattern<AddOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(AddOp op, PatternRewriter &rewriter) const override {
    auto combine = soleProducer<CombineOp>(op.getLhs());
    auto route = combine && !combine.getResidual() ? combine.getRouting().getDefiningOp<RouteOp>() : nullptr;
    std::optional<Mlp> routed = route ? Mlp::match(combine.getInput()) : std::nullopt;
    std::optional<Mlp> shared = Mlp::match(op.getRhs());
    if (!routed || !shared || routed->up.getRouting() != route.getRouting() || route.getType().getShared() != 0 ||
        routed->up.getInput() != shared->up.getInput() || shared->up.getRouting())
      return failure();
    const int64_t count = countExperts(*routed, *shared);
    if (count == 0 || route.getType().getChosen() + count > RoutingType::kMaxSlots)
      return failure();

    const Location loc = op.getLoc();
    auto routing = cast<RouteOp>(rewriter.clone(*route)).getRouting();
    routing.setType(RoutingType::get(getContext(), route.getType().getChosen(), route.getType().getExperts(), count));
    const auto extend = [&](AnyLinear experts, AnyLinear whole, Axis axis, Value input) -> Value {
      const Tensor stack(experts.getWeight());
      const Value parts = SplitOp::create(rewriter, loc, stack.withDimension(0, count), axis, whole.getWeight());
      Linear linear(experts);
      linear.layers = joinLayers(experts, whole);
      linear.input = input;
      linear.weight =
          StackOp::create(rewriter, loc, stack.withDimension(0, stack.matrices() + count), experts.getWeight(), parts);
      linear.routing = routing;
      return linear.build(rewriter, loc).getOutput();
    };
    const Value hidden = extend(routed->up, shared->up, Axis::Rows, routed->up.getInput());
    const Value results = extend(routed->down, shared->down, Axis::Columns, hidden);
    rewriter.replaceOpWithNewOp<CombineOp>(op, op.getType(), results, routing, Value());
    return success();
  }

  /// How many of the routed experts' shape the shared MLP divides into; 0 if it does not.
  static int64_t countExperts(Mlp routed, Mlp shared) {
    const auto alike = [](AnyLinear a, AnyLinear b) {
      const Tensor first(a.getWeight());
      const Tensor second(b.getWeight());
      return a->getName() == b->getName() && a.getLimitAttr() == b.getLimitAttr() &&
             first.encoding() == second.encoding() && first.getElementType() == second.getElementType();
    };
    const Tensor down(routed.down.getWeight());
    const int64_t sharedWidth = Tensor(shared.down.getWeight()).columns();
    const bool cutsBetweenGroups = !down.isQuantised() || down.columns() % down.group() == 0;
    if (!alike(routed.up, shared.up) || !alike(routed.down, shared.down) || !cutsBetweenGroups ||
        sharedWidth % down.columns() != 0)
      return 0;
    return sharedWidth / down.columns();
  }
};

/// linear(x, A), linear(x, B) -> two slices of linear(x, join(A, B)).
class JoinSameInput : public OpInterfaceRewritePattern<AnyLinear> {
public:
  explicit JoinSameInput(ModuleOp module) : OpInterfaceRewritePattern(module.getContext()) {
    module.walk([&](Operation *op) { places.try_emplace(op, places.size()); });
  }

  LogicalResult matchAndRewrite(AnyLinear first, PatternRewriter &rewriter) const override {
    for (Operation *user : first.getInput().getUsers()) {
      auto second = dyn_cast<AnyLinear>(user);
      if (!second || places.at(second) <= places.at(first) || !canJoin(first, second))
        continue;
      hoist(rewriter, second.getWeight(), first);
      hoist(rewriter, second.getBias(), first);
      const Linear linear = joined<JoinOp>(rewriter, first, second);
      const Value both = linear.build(rewriter, first.getLoc()).getOutput();
      for (const Value made : {linear.weight, linear.bias, both})
        if (made)
          places.insert_or_assign(made.getDefiningOp(), size_t{places.at(first)});
      const auto slice = [&](AnyLinear op, int64_t from) -> Value {
        return SliceOp::create(rewriter, op.getLoc(), op.getOutput().getType(), both, from);
      };
      const Value firstPart = slice(first, 0);
      rewriter.replaceOp(second, slice(second, Tensor(firstPart).width()));
      rewriter.replaceOp(first, firstPart);
      return success();
    }
    return failure();
  }

private:
  /// Weights depend only on weights, so they can always move up.
  void hoist(PatternRewriter &rewriter, Value weight, Operation *before) const {
    if (!weight || places.at(weight.getDefiningOp()) <= places.at(before))
      return;
    for (const Value operand : weight.getDefiningOp()->getOperands())
      hoist(rewriter, operand, before);
    rewriter.moveOpBefore(weight.getDefiningOp(), before);
    places.at(weight.getDefiningOp()) = places.at(before);
  }

  /// The order of linears and weights. What is put just before a linear shares its place. MLIR's own order would number
  /// the whole graph anew after each join.
  mutable DenseMap<Operation *, size_t> places;
};

struct JoinLinears : RecordedPass<impl::JoinLinearsBase<JoinLinears>> {
  LogicalResult transform(ModuleOp module) override {
    RewritePatternSet special(&getContext());
    special.add<JoinGate>(&getContext());
    if (!optionsOf(module).offloads()) // the shared experts stay on the GPU
      special.add<JoinSharedExperts>(&getContext());
    if (failed(rewriteGreedily(module, std::move(special))))
      return failure();
    // The general join comes last, or it would take the gates and the shared experts for itself.
    return rewriteGreedily(module, RewritePatternSet(&getContext(), std::make_unique<JoinSameInput>(module)));
  }
};

} // namespace
} // namespace mlac
