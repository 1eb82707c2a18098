#include "passes/lowering/Sites.h"

using namespace mlir;

namespace mlac {
namespace {

constexpr StringLiteral kTuningName = "plan.tuning", kTrialName = "plan.trial";

/// The number of the variant that `plan.tuning` wants, if any. One that does not exist is reported, once.
std::optional<size_t> findTuned(ModuleOp module, const std::string &site, ArrayRef<std::string> names) {
  const auto tuning = module->getAttrOfType<DictionaryAttr>(kTuningName);
  const Attribute wanted = tuning ? tuning.get(site) : nullptr;
  if (!wanted)
    return std::nullopt;
  for (const auto [index, name] : llvm::enumerate(names))
    if (wanted == StringAttr::get(module.getContext(), name))
      return index;
  emitWarning(UnknownLoc::get(module.getContext()))
      << "the tuning's " << wanted << " is not a variant of \"" << site << "\", and is ignored. Run --tune again";
  NamedAttrList rest(tuning);
  rest.erase(site);
  module->setAttr(kTuningName, rest.getDictionary(module.getContext()));
  return std::nullopt;
}

} // namespace

void setVariants(ModuleOp module, const Variants &variants) {
  Builder builder(module);
  NamedAttrList tuning(module->getAttrOfType<DictionaryAttr>(kTuningName));
  for (const auto &[site, variant] : variants)
    if (!site.empty())
      tuning.set(site, builder.getStringAttr(variant));
  if (!tuning.empty())
    module->setAttr(kTuningName, tuning.getDictionary(module.getContext()));
}

std::string tunedVariant(ModuleOp module, const std::string &site) {
  const auto tuning = module->getAttrOfType<DictionaryAttr>(kTuningName);
  const auto name = tuning ? tuning.getAs<StringAttr>(site) : nullptr;
  return name ? name.str() : "";
}

void clearVariants(ModuleOp module) { module->removeAttr(kTuningName); }

void setTrial(ModuleOp module, int64_t number) {
  module->setAttr(kTrialName, Builder(module).getI64IntegerAttr(number));
}

std::pair<size_t, Attribute> pickVariant(ModuleOp module, const std::string &site, ArrayRef<std::string> names) {
  const std::optional<size_t> tuned = findTuned(module, site, names);
  if (const auto trial = module->getAttrOfType<IntegerAttr>(kTrialName)) {
    const uint64_t number = trial.getValue().getLimitedValue();
    const size_t taken = tuned.value_or(number < names.size() ? number : 0);
    Builder builder(module);
    return {taken, builder.getArrayAttr({builder.getStringAttr(site), builder.getStringAttr(names[taken]),
                                         builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(names))})};
  }
  return {tuned.value_or(0), nullptr};
}

std::optional<Site> siteOf(plan::LaunchOp launch) {
  const auto fields = launch->getAttrOfType<ArrayAttr>(kSiteName);
  if (!fields)
    return std::nullopt;
  Site site = {cast<StringAttr>(fields[0]).str(), {}};
  for (const StringAttr variant : cast<ArrayAttr>(fields[2]).getAsRange<StringAttr>()) {
    if (variant == fields[1])
      site.taken = site.variants.size();
    site.variants.push_back(variant.str());
  }
  return site;
}

} // namespace mlac
