#include "dialects/plan/WorkAttribute.h"

using namespace mlir;

namespace mlac::plan {
namespace {

constexpr StringLiteral kWorkName = "work";
constexpr std::pair<StringLiteral, int64_t Work::*> kAmounts[] = {{"row_bytes", &Work::rowBytes},
                                                                  {"row_operations", &Work::rowOperations},
                                                                  {"key_bytes", &Work::keyBytes},
                                                                  {"pair_operations", &Work::pairOperations}};

} // namespace

void setWork(KernelOp kernel, const Work &work) {
  Builder builder(kernel);
  NamedAttrList fields;
  fields.set("op", builder.getStringAttr(work.op));
  fields.set("rows", builder.getStringAttr(kWorkRowsNames[static_cast<size_t>(work.rows)]));
  for (const auto &[name, amount] : kAmounts)
    if (work.*amount != 0)
      fields.set(name, builder.getI64IntegerAttr(work.*amount));
  kernel->setAttr(kWorkName, fields.getDictionary(kernel.getContext()));
}

Work workOf(KernelOp kernel) {
  Work work;
  const auto fields = kernel->getAttrOfType<DictionaryAttr>(kWorkName);
  if (!fields)
    return work;
  if (const auto op = fields.getAs<StringAttr>("op"))
    work.op = op.str();
  for (const auto [index, name] : llvm::enumerate(kWorkRowsNames))
    if (const auto rows = fields.getAs<StringAttr>("rows"); rows && rows == StringRef(name))
      work.rows = static_cast<WorkRows>(index);
  for (const auto &[name, amount] : kAmounts)
    if (const auto number = fields.getAs<IntegerAttr>(name))
      work.*amount = number.getValue().trySExtValue().value_or(0);
  return work;
}

} // namespace mlac::plan
