#include "driver/dumps/Layers.h"

#include "dialects/plan/Plan.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace mlac {

StringRef layerIn(StringRef name) {
  for (const StringRef part : llvm::split(name, '.'))
    if (!part.empty() && llvm::all_of(part, llvm::isDigit))
      return name.take_front(part.end() - name.begin());
  return {};
}

StringRef checkpointNameOf(Operation *op) {
  if (const auto linears = op->getAttrOfType<ArrayAttr>("layers")) {
    const auto first = linears.empty() ? nullptr : dyn_cast<StringAttr>(linears[0]);
    return first ? first.getValue() : "";
  }
  for (const StringRef key : {"sym_name", "layer", "name"})
    if (const auto name = op->getAttrOfType<StringAttr>(key))
      return name;
  for (const NamedAttribute attribute : op->getAttrDictionary())
    if (const auto symbol = dyn_cast<FlatSymbolRefAttr>(attribute.getValue()))
      return symbol.getValue();
  for (const Value operand : op->getOperands())
    if (Operation *source = operand.getDefiningOp(); source && model::isWeightOp(source))
      if (const StringRef name = model::sourceOf(operand); !name.empty())
        return name;
  return {};
}

bool isPreparation(Operation *op) {
  return model::isWeightOp(op) || llvm::any_of(op->getResultTypes(), llvm::IsaPred<plan::PointerType>);
}

SmallVector<Operation *> programsOf(ModuleOp module) {
  return llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()),
                                llvm::IsaPred<model::GraphOp, plan::ProgramOp>);
}

Layers::Layers(ModuleOp module) {
  for (Operation &op : *module.getBody()) {
    if (isa<model::GraphOp, plan::ProgramOp>(op))
      assign(&op);
    else
      layers[&op] = layerIn(checkpointNameOf(&op));
  }
}

/// An op without a name stays in the layer of the one before it, and a preparation goes with its first user.
void Layers::assign(Operation *program) {
  StringRef current;
  llvm::SetVector<StringRef> entered;
  program->walk([&](Operation *op) {
    if (isPreparation(op) || op->getNumRegions() > 0)
      return;
    // A layer that names an earlier one only shares something of it, such as its cache.
    if (const StringRef name = checkpointNameOf(op); !name.empty() || isa<model::OutputRowsOp>(op))
      if (const StringRef layer = layerIn(name); layer.empty() || entered.insert(layer) || layer == entered.back())
        current = layer;
    for (SmallVector<Operation *> pending = {op}; !pending.empty();)
      if (Operation *next = pending.pop_back_val(); layers.try_emplace(next, current).second)
        for (const Value operand : next->getOperands())
          if (Operation *source = operand.getDefiningOp(); source && isPreparation(source))
            pending.push_back(source);
  });
}

} // namespace mlac
