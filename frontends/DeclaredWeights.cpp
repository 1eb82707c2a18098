#include "frontends/DeclaredWeights.h"

#include "frontends/checkpoint/RandomTensors.h"
#include "runtime/support/Error.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

WeightFormat declaredFormat(Tensor type) { return {type.floatKind(), type.group()}; }

std::string describe(WeightFormat format) {
  const char *element = format.element == FloatKind::F32 ? "f32" : format.element == FloatKind::F16 ? "f16" : "bf16";
  return format.group == 0 ? element : concat("4 bits in groups of ", format.group, " with ", element, " scales");
}

void forEachDeclared(ModuleOp module, function_ref<void(const WeightName &, WeightFormat)> visit) {
  for (WeightOp weight : module.getOps<WeightOp>()) {
    const Tensor type(weight.getType());
    for (int64_t index = 0; index < type.matrices(); ++index)
      visit(weightNamed(weight.getSymName(), type, index), declaredFormat(type));
  }
}

} // namespace

std::string nameInStack(StringRef pattern, int64_t index) {
  const auto [before, after] = pattern.split('*');
  return (before + Twine(index) + after).str();
}

WeightName weightNamed(StringRef name, Tensor type, int64_t index) {
  return {type.isStack() ? nameInStack(name, index) : name.str(), type.rows(),
          type.getRank() == 1 ? std::nullopt : std::optional(type.columns()), type.group()};
}

void checkDeclaredWeights(ModuleOp module, const WeightReader &weights) {
  forEachDeclared(module, [&](const WeightName &weight, WeightFormat declared) {
    const WeightFormat stored = weights.formatOf(weight);
    // Vectors are always packed in f32, and f32 holds any weight exactly.
    if (stored != declared && weight.columns && declared != WeightFormat{FloatKind::F32})
      fail(weights.origin(), " stores ", weight.name, " as ", describe(stored), ", and the IR declares ",
           describe(declared), ". Make the dump from this checkpoint");
  });
}

WeightReader drawRandomWeights(ModuleOp module, uint64_t seed) {
  auto tensors = std::make_unique<RandomTensors>(seed);
  forEachDeclared(module, [&](const WeightName &weight, WeightFormat format) {
    tensors->add(weight, format, /*isTable=*/StringRef(weight.name).contains("embed"));
  });
  return {std::move(tensors), /*groupHint=*/0};
}

} // namespace mlac
