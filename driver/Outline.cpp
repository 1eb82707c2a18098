#include "driver/Outline.h"

#include "dialects/plan/Plan.h"
#include "driver/dumps/Layers.h"
#include "frontends/DraftNote.h"
#include "support/Error.h"
#include "support/Units.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// "model.layers." of "model.layers.3".
StringRef stemOf(StringRef layer) { return layer.rtrim("0123456789"); }

std::string numbersOf(ArrayRef<StringRef> layers) {
  const auto numbers = llvm::map_to_vector(layers, [](StringRef layer) -> int64_t {
    int number = 0;
    llvm::to_integer(layer.drop_front(stemOf(layer).size()), number, 10);
    return number;
  });
  SmallVector<std::string> runs;
  for (ArrayRef<int64_t> rest = numbers; !rest.empty();) {
    const int64_t stride = rest.size() > 1 ? rest[1] - rest[0] : 0;
    size_t length = 1;
    while (length < rest.size() && rest[length] - rest[length - 1] == stride)
      ++length;
    if (stride != 1 && length < 4)
      length = 1;
    runs.push_back(length == 1   ? concat(rest[0])
                   : stride == 1 ? concat(rest[0], "-", rest[length - 1])
                                 : concat(rest[0], ", ", rest[1], ", ..., ", rest[length - 1]));
    rest = rest.drop_front(length);
  }
  return llvm::join(runs, ", ");
}

/// Equal for ops that differ only in their layer's number and their place in memory.
Attribute signatureOf(Operation *op) {
  Builder builder(op);
  const StringRef name = checkpointNameOf(op), layer = layerIn(name);
  NamedAttrList fields(op->getAttrDictionary());
  for (const StringRef key : {"sym_name", "layer", "name", "input_order", "offset"})
    fields.erase(key);
  return builder.getArrayAttr(
      {builder.getStringAttr(stemOf(layer) + name.drop_front(layer.size())), fields.getDictionary(op->getContext())});
}

/// The orders of act-order weights are declared like tensors, and are no parameters.
SmallVector<WeightOp> parametersOf(ModuleOp module) {
  llvm::StringSet<> orders;
  for (WeightOp weight : module.getOps<WeightOp>())
    orders.insert(weight.getInputOrder().value_or(""));
  return llvm::filter_to_vector(module.getOps<WeightOp>(),
                                [&](WeightOp weight) { return !orders.contains(weight.getSymName()); });
}

int64_t sizeOf(WeightOp weight) { return cast<ShapedType>(weight.getType()).getNumElements(); }

std::vector<Outline::LayerKind> findLayerKinds(ModuleOp module, ArrayRef<WeightOp> weights) {
  struct Layer {
    Outline::LayerKind kind;
    llvm::SetVector<Attribute> signature;
  };
  llvm::MapVector<StringRef, Layer> layers;
  const auto add = [&](Operation *op) -> Outline::LayerKind & {
    Layer &layer = layers[layerIn(checkpointNameOf(op))];
    layer.signature.insert(signatureOf(op));
    return layer.kind;
  };
  for (const WeightOp weight : weights)
    add(weight).parameters += sizeOf(weight);
  for (ChoiceOp choice : module.getOps<ChoiceOp>())
    ++add(choice).linears[choice.getKernel()];
  module.walk([&](plan::CacheOp cache) { add(cache); });
  layers.erase("");

  llvm::MapVector<Attribute, Outline::LayerKind> kinds;
  for (const auto &[name, layer] : layers)
    kinds.try_emplace(ArrayAttr::get(module.getContext(), layer.signature.getArrayRef()), layer.kind)
        .first->second.layers.push_back(name);
  std::vector<Outline::LayerKind> result;
  for (const Outline::LayerKind &kind : llvm::make_second_range(kinds))
    result.emplace_back(kind).numbers = numbersOf(kind.layers);
  return result;
}

std::vector<Outline::LinearKind> findLinearKinds(ModuleOp module) {
  llvm::MapVector<Attribute, std::pair<ChoiceOp, SmallVector<StringRef>>> kinds;
  for (ChoiceOp choice : module.getOps<ChoiceOp>())
    kinds.insert({signatureOf(choice), {choice, {}}}).first->second.second.push_back(layerIn(choice.getLayer()));
  std::vector<Outline::LinearKind> result;
  for (auto &[choice, layers] : llvm::make_second_range(kinds)) {
    const StringRef name = choice.getLayer(), layer = layers.front();
    result.push_back({layers.size() == 1 ? name.str()
                                         : concat(stemOf(layer).str(), "{", numbersOf(layers), "}",
                                                  name.drop_front(layer.size()).str()),
                      choice, std::ssize(layers)});
  }
  return result;
}

} // namespace

Outline::Outline(ModuleOp module) : linears(findLinearKinds(module)) {
  llvm::StringMap<int64_t> picks;
  module.walk([&](plan::LaunchOp launch) {
    if (const std::optional<int64_t> count = launch.getPicks())
      for (const StringRef linear : launch.getLayers().getAsValueRange<StringAttr>())
        picks[linear] = *count;
  });
  const SmallVector<WeightOp> weights = parametersOf(module);
  const DraftNote draft = DraftNote::of(module);
  for (WeightOp weight : weights) {
    if (draft.covers(weight.getSymName()))
      continue;
    const auto type = cast<ShapedType>(weight.getType());
    const int64_t picked = type.getRank() == 3 ? picks.lookup(weight.getSymName().rsplit('.').first) : 0;
    parameters += sizeOf(weight);
    activeParameters += picked > 0 ? sizeOf(weight) / type.getDimSize(0) * picked : sizeOf(weight);
  }
  layers = findLayerKinds(module, weights);
}

std::string formatParameters(int64_t count) {
  constexpr std::pair<double, const char *> kUnits[] = {{1e12, "trillion"}, {1e9, "billion"}, {1e6, "million"}};
  for (const auto &[unit, name] : kUnits)
    if (const double amount = static_cast<double>(count) / unit; amount >= 0.9995)
      return llvm::formatv(amount >= 99.95   ? "{0:F0} {1}"
                           : amount >= 9.995 ? "{0:F1} {1}"
                                             : "{0:F2} {1}",
                           amount, name);
  return formatCount(count);
}

} // namespace mlac
