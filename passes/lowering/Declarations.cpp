#include "passes/lowering/Declarations.h"

#include "dialects/plan/WorkAttribute.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mlac {
namespace {

Value cloneWithOperands(OpBuilder &builder, Value value, IRMapping &clones) {
  if (!clones.contains(value)) {
    for (const Value operand : value.getDefiningOp()->getOperands())
      cloneWithOperands(builder, operand, clones);
    builder.clone(*value.getDefiningOp(), clones);
  }
  return clones.lookup(value);
}

} // namespace

Declarations::Declarations(ModuleOp module, CacheGroups caches)
    : caches(std::move(caches)), symbols(module), builder(module.getContext()) {
  const auto graphs = module.getOps<model::GraphOp>();
  if (!graphs.empty())
    builder.setInsertionPoint(*graphs.begin());
}

std::string Declarations::freshName(StringRef stem) {
  std::string name = stem.str();
  for (int number = 1; symbols.lookup(name); ++number)
    name = (stem + "_" + Twine(number)).str();
  return name;
}

/// Kernels that work on different rows stay apart, so that a profile can count their work.
plan::KernelOp Declarations::kernel(const Call &call) {
  plan::KernelOp &op = kernels[builder.getArrayAttr({builder.getStringAttr(call.kind), call.constants,
                                                     builder.getI64IntegerAttr(static_cast<int64_t>(call.work.rows))})];
  if (!op) {
    op = plan::KernelOp::create(builder, builder.getUnknownLoc(), freshName(call.name), call.kind, call.constants);
    plan::setWork(op, call.work);
    symbols.insert(op);
    firstKernel = firstKernel ? firstKernel : op;
  }
  return op;
}

/// Attributes are uniqued, so equal expressions in different graphs give the same one.
Attribute Declarations::identify(Value weight) {
  Operation *op = weight.getDefiningOp();
  SmallVector<Attribute> parts = {op->getName().getIdentifier(), op->getAttrDictionary(),
                                  TypeAttr::get(weight.getType())};
  for (const Value operand : op->getOperands())
    parts.push_back(identify(operand));
  return builder.getArrayAttr(parts);
}

plan::WeightOp Declarations::weight(Value value, plan::Layout layout, bool onHost) {
  plan::WeightOp &op = weights[{identify(value), layout, onHost}];
  if (op)
    return op;
  const OpBuilder::InsertionGuard guard(builder);
  if (firstKernel) // so that a dump lists the weights, then the kernels
    builder.setInsertionPoint(firstKernel);
  StringRef source = model::sourceOf(value);
  source.consume_back(".weight");
  op = plan::WeightOp::create(builder, value.getLoc(),
                              freshName(((source.empty() ? "constant" : source) + ".packed").str()), layout, nullptr,
                              onHost);
  symbols.insert(op);
  builder.createBlock(&op.getRegion());
  IRMapping clones;
  plan::YieldOp::create(builder, value.getLoc(), cloneWithOperands(builder, value, clones));
  return op;
}

plan::ExpertsOp Declarations::experts(ArrayAttr stacks, ArrayAttr repack, int64_t picks) {
  plan::ExpertsOp &op = expertLayers[stacks];
  if (op)
    return op;
  const StringRef name = stacks.empty() ? "experts" : cast<FlatSymbolRefAttr>(stacks[0]).getValue().split(".*").first;
  op = plan::ExpertsOp::create(builder, builder.getUnknownLoc(), freshName(name), stacks, repack, picks);
  symbols.insert(op);
  return op;
}

} // namespace mlac
