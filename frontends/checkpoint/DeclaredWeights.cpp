#include "frontends/checkpoint/DeclaredWeights.h"

#include "frontends/checkpoint/RandomTensors.h"
#include "support/Error.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

WeightFormat declaredFormat(Tensor type) { return {type.floatKind(), type.group(), type.coding()}; }

std::string describe(WeightFormat format) {
  const char *element = format.element == FloatKind::F32 ? "f32" : format.element == FloatKind::F16 ? "f16" : "bf16";
  if (format.group != 0 && isFp4(format.coding))
    return concat(nameOfCoding(format.coding), " in groups of ", format.group);
  return format.group == 0
             ? element
             : concat(bitsOf(format.coding), " bits in groups of ", format.group, " with ", element, " scales");
}

/// As many as the router of the table's layer has.
int64_t expertsFor(ModuleOp module, const WeightName &table) {
  auto router = module.lookupSymbol<WeightOp>(table.sibling("weight"));
  if (!router)
    fail("the IR declares ", table.name, " without its router, ", table.sibling("weight"));
  return Tensor(router.getType()).rows();
}

void refuseUnknownExperts(const WeightReader &weights, const WeightName &table, int64_t experts) {
  const WeightRows rows = weights.read(table, 0, table.rows);
  const auto wrong = llvm::find_if_not(
      rows.values, [&](float id) { return id >= 0 && id < static_cast<float>(experts) && id == std::floor(id); });
  if (wrong != rows.values.end())
    CheckedTensors(weights.tensors())
        .reject(table.name, concat("gives token ", (wrong - rows.values.begin()) / rows.columns, " the expert ", *wrong,
                                   ", and the layer has ", experts, ". Check that the config is this model's"));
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

void forEachMatrix(WeightOp weight, function_ref<void(const WeightName &, int64_t index)> visit) {
  const Tensor type(weight.getType());
  for (int64_t index = 0; index < type.matrices(); ++index)
    visit(weightNamed(weight.getSymName(), type, index), index);
}

bool haveSameOrder(const WeightReader &weights, WeightOp weight, StringRef other) {
  bool areSame = true;
  forEachMatrix(weight, [&](const WeightName &matrix, int64_t index) {
    areSame = areSame && weights.inputOrder(matrix) ==
                             (other.empty() ? std::vector<int>()
                                            : weights.inputOrder(weightNamed(other, weight.getType(), index)));
  });
  return areSame;
}

void checkDeclaredWeight(WeightOp weight, const WeightReader &weights) {
  const WeightFormat declared = declaredFormat(weight.getType());
  forEachMatrix(weight, [&](const WeightName &matrix, int64_t) {
    const WeightFormat stored = weights.formatOf(matrix);
    // Vectors are always packed in f32, and f32 holds any weight exactly.
    if (stored != declared && matrix.columns && declared != WeightFormat{FloatKind::F32})
      fail(weights.origin(), " stores ", matrix.name, " as ", describe(stored), ", and the IR declares ",
           describe(declared), ". Make the dump from this checkpoint");
    weights.refuseZeroed(matrix);
    if (matrix.isExpertTable())
      refuseUnknownExperts(weights, matrix, expertsFor(weight->getParentOfType<ModuleOp>(), matrix));
  });
  if (declared.group != 0 && !haveSameOrder(weights, weight, weight.getInputOrder().value_or("")))
    fail(weights.origin(), " stores the columns of ", weight.getSymName().str(),
         " in another order than the IR declares. Make the dump from this checkpoint");
}

void checkDeclaredWeights(ModuleOp module, const WeightReader &weights) {
  for (const WeightOp weight : module.getOps<WeightOp>())
    checkDeclaredWeight(weight, weights);
}

WeightReader drawRandomWeights(ModuleOp module, uint64_t seed) {
  auto tensors = std::make_unique<RandomTensors>(seed);
  for (WeightOp weight : module.getOps<WeightOp>()) {
    const WeightFormat format = declaredFormat(weight.getType());
    forEachMatrix(weight, [&](const WeightName &matrix, int64_t index) {
      if (matrix.isExpertTable())
        return tensors->addExpertTable(matrix, expertsFor(module, matrix));
      tensors->add(matrix, format, /*isTable=*/StringRef(matrix.name).contains("embed"));
      if (const std::optional<StringRef> order = weight.getInputOrder())
        tensors->addActOrder(matrix, format.group, nameInStack(*order, index));
    });
  }
  return {std::move(tensors), {}};
}

} // namespace mlac
