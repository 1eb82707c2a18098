#include "passes/model/KernelLog.h"

#include <fnmatch.h>

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// Null for a weight that every rank holds whole.
DenseI64ArrayAttr sharesOf(Value weight) {
  for (Operation *op = weight.getDefiningOp(); op->getNumOperands() > 0; op = op->getOperand(0).getDefiningOp())
    if (auto shard = dyn_cast<ShardOp>(op))
      return DenseI64ArrayAttr::get(op->getContext(), llvm::map_to_vector(shard.getSizes(), [&](int64_t size) {
                                      return size * shard.getSections();
                                    }));
  return nullptr;
}

} // namespace

KernelLog::KernelLog(ModuleOp module) : symbols(module) {
  for (ChoiceOp choice : module.getOps<ChoiceOp>())
    recorded.insert(choice.getLayer());
}

void KernelLog::record(AnyLinear linear, KernelKind kernel, const Twine &reason) {
  OpBuilder builder(linear->getParentOfType<GraphOp>());
  if (Operation *declaration = symbols.lookup(sourceOf(linear.getWeight())))
    builder.setInsertionPointAfter(declaration);
  const Tensor weight(linear.getWeight());
  const IntegerAttr group = weight.isQuantised() ? builder.getI64IntegerAttr(weight.group()) : nullptr;
  for (const StringRef layer : linear.getLayers().getAsValueRange<StringAttr>())
    if (recorded.insert(layer).second)
      ChoiceOp::create(builder, linear.getLoc(), layer, weight.columns(), weight.rows(), group, kernel, reason.str(),
                       sharesOf(linear.getWeight()));
}

SmallVector<StringRef> globsForcingFallback(LinearOp linear) {
  const ArrayAttr globs = optionsOf(linear).getForceFallback();
  if (!globs)
    return {};
  const std::string layer = cast<StringAttr>(linear.getLayers()[0]).str();
  return llvm::filter_to_vector(globs.getAsValueRange<StringAttr>(),
                                [&](StringRef glob) { return fnmatch(glob.str().c_str(), layer.c_str(), 0) == 0; });
}

} // namespace mlac
