#include "dialects/plan/WorkAttribute.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace mlac::plan {
namespace {

constexpr StringLiteral kWorkName = "work";
constexpr std::pair<StringLiteral, int64_t Work::*> kAmounts[] = {{"row_bytes", &Work::rowBytes},
                                                                  {"row_operations", &Work::rowOperations},
                                                                  {"key_bytes", &Work::keyBytes},
                                                                  {"pair_operations", &Work::pairOperations},
                                                                  {"window", &Work::window}};

LogicalResult verifyField(KernelOp kernel, StringRef key, Attribute value) {
  const auto refuse = [&](const std::string &form) -> LogicalResult {
    return kernel.emitOpError("needs ") << Twine(form) << " for its work's " << key;
  };
  const auto text = dyn_cast<StringAttr>(value);
  if (key == "op")
    return text ? success() : refuse("a string");
  if (key == "rows")
    return text && llvm::is_contained(kWorkRowsNames, std::string_view(text.getValue()))
               ? success()
               : refuse(
                     llvm::formatv("one of {0}", llvm::make_range(kWorkRowsNames.begin(), kWorkRowsNames.end())).str());
  if (!llvm::is_contained(llvm::make_first_range(kAmounts), key))
    return kernel.emitOpError("has the unknown key '") << key << "' in its work";
  const auto number = dyn_cast<IntegerAttr>(value);
  return number && number.getValue().trySExtValue().value_or(-1) >= 0 ? success() : refuse("a count");
}

} // namespace

LogicalResult verifyWork(KernelOp kernel) {
  for (const NamedAttribute attribute : kernel->getDiscardableAttrs()) {
    if (attribute.getName() != kWorkName)
      return kernel.emitOpError("has the unknown attribute '") << attribute.getName().getValue() << "'";
    const auto fields = dyn_cast<DictionaryAttr>(attribute.getValue());
    if (!fields)
      return kernel.emitOpError("needs a dictionary for its work");
    for (const NamedAttribute field : fields)
      if (failed(verifyField(kernel, field.getName().getValue(), field.getValue())))
        return failure();
  }
  return success();
}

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
