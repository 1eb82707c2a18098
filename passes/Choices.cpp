#include "passes/Choices.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

Choices::Choices(ModuleOp module) : symbols(module) {
  for (ChoiceOp choice : module.getOps<ChoiceOp>())
    recorded.insert(choice.getLayer());
}

void Choices::record(AnyLinear linear, KernelKind kernel, const Twine &reason) {
  OpBuilder builder(linear->getParentOfType<GraphOp>());
  if (Operation *declaration = symbols.lookup(sourceOf(linear.getWeight())))
    builder.setInsertionPointAfter(declaration);
  const Tensor weight(linear.getWeight());
  const IntegerAttr group = weight.isQuantised() ? builder.getI64IntegerAttr(weight.group()) : nullptr;
  for (const StringRef layer : linear.getLayers().getAsValueRange<StringAttr>())
    if (recorded.insert(layer).second)
      ChoiceOp::create(builder, linear.getLoc(), layer, weight.columns(), weight.rows(), group, kernel, reason.str());
}

} // namespace mlac
