#include "driver/tuning/ShortModel.h"

#include "dialects/model/Shapes.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// The residual that the op adds a branch to. In a sum, it is the operand that a norm reads. Null for any other op.
Value streamOf(Operation &op) {
  if (auto mix = dyn_cast<MixStreamsOp>(op))
    return mix.getStreams();
  for (const Value operand : op.getOperands())
    if (isa<AddOp>(op) && llvm::any_of(operand.getUsers(), llvm::IsaPred<NormOp>))
      return operand;
  return nullptr;
}

void bypassRepeatedBlocks(GraphOp graph) {
  Builder builder(graph);
  DenseSet<std::pair<Attribute, Attribute>> seen;
  Attribute before = builder.getUnitAttr();
  SmallVector<Attribute> shapes;
  for (Operation &op : *graph.getBody()) {
    if (isa<AnyLinear, AttentionOp>(op))
      for (const Type type : op.getOperandTypes())
        shapes.push_back(TypeAttr::get(type));
    if (auto attention = dyn_cast<AttentionOp>(op))
      shapes.push_back(builder.getI64IntegerAttr(cacheOf(attention.getHistory()).getWindow()));
    if (const Value stream = streamOf(op)) {
      const Attribute block = builder.getArrayAttr(std::exchange(shapes, {}));
      if (!seen.insert({std::exchange(before, block), block}).second)
        op.getResult(0).replaceAllUsesWith(stream);
    }
  }
}

void routeByEmbeddings(GraphOp graph) {
  for (EmbedOp embed : llvm::make_early_inc_range(graph.getOps<EmbedOp>()))
    for (RouteOp route : graph.getOps<RouteOp>()) {
      auto router = route.getLogits().getDefiningOp<AnyLinear>();
      auto norm = router ? router.getInput().getDefiningOp<NormOp>() : nullptr;
      if (!norm || norm.getInput().getType() != embed.getType() || !embed->isBeforeInBlock(norm))
        continue;
      auto own = cast<NormOp>(OpBuilder(router).clone(*norm));
      own.getInputMutable().set(embed);
      router->replaceUsesOfWith(norm, own);
    }
}

} // namespace

void shortenModel(ModuleOp module) {
  for (GraphOp graph : llvm::make_early_inc_range(module.getOps<GraphOp>())) {
    if (graph.getDraft()) { // its layer has the sites of the model's own
      graph.erase();
      continue;
    }
    for (OutputOp output : graph.getOps<OutputOp>())
      output.getStateMutable().clear();
    bypassRepeatedBlocks(graph);
    routeByEmbeddings(graph);
    for (AttentionOp attention : graph.getOps<AttentionOp>())
      attention.setScaleAttr(Builder(graph).getF32FloatAttr(2 * attention.getScale().convertToFloat()));
    for (Operation &op : llvm::make_early_inc_range(llvm::drop_begin(llvm::reverse(*graph.getBody()))))
      if (op.use_empty())
        op.erase();
  }
}

} // namespace mlac
