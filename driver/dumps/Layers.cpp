#include "driver/dumps/Layers.h"

#include "dialects/plan/Plan.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace mlac {
namespace {

/// Whether nothing but `next` takes what `op` makes.
bool feedsOnly(Operation *op, Operation *next) {
  SmallVector<Value> made(op->getResults());
  if (auto launch = dyn_cast<plan::LaunchOp>(op))
    llvm::append_range(made, launch.getWrites());
  return !made.empty() && llvm::all_of(made, [&](Value value) {
    return llvm::all_of(value.getUsers(), [&](Operation *user) { return user == op || user == next; });
  });
}

} // namespace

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
  return llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()), [](Operation *op) {
    return isa<model::GraphOp, plan::ProgramOp>(op) && !op->hasAttr("host");
  });
}

Layers::Layers(ModuleOp module) {
  for (Operation &op : *module.getBody()) {
    if (isa<model::GraphOp, plan::ProgramOp>(op))
      assign(&op);
    else
      layers[&op] = layerIn(checkpointNameOf(&op));
  }
}

/// An op without a name stays in the layer of the one before it, unless it only leads up to the next layer's first
/// named op. The residual stream has further users, and so marks the border. A preparation goes with its first user.
void Layers::assign(Operation *program) {
  SmallVector<Operation *> steps;
  program->walk([&](Operation *op) {
    if (!isPreparation(op) && op->getNumRegions() == 0)
      steps.push_back(op);
  });

  StringRef current;
  llvm::SetVector<StringRef> entered;
  for (size_t index = 0; index < steps.size(); ++index) {
    const StringRef name = checkpointNameOf(steps[index]), layer = layerIn(name);
    if (layer.empty() && (!name.empty() || isa<model::OutputRowsOp>(steps[index])))
      current = {};
    if (!layer.empty() && entered.insert(layer))
      for (size_t at = index; at > 0 && checkpointNameOf(steps[at - 1]).empty() && feedsOnly(steps[at - 1], steps[at]);)
        layers[steps[--at]] = layer;
    // A layer that names an earlier one only shares something of it, such as its cache.
    if (!layer.empty() && layer == entered.back())
      current = layer;
    layers[steps[index]] = current;
  }

  for (Operation *step : steps)
    for (SmallVector<Operation *> pending = {step}; !pending.empty();)
      for (const Value operand : pending.pop_back_val()->getOperands())
        if (Operation *source = operand.getDefiningOp();
            source && isPreparation(source) && layers.try_emplace(source, of(step)).second)
          pending.push_back(source);
}

} // namespace mlac
