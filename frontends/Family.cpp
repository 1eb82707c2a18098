#include "frontends/Family.h"

#include "llvm/ADT/StringExtras.h"

namespace mlac {
namespace {

const Family *&lastFamily() {
  static const Family *last = nullptr;
  return last;
}

} // namespace

Family::Family(const char *modelType, Build build, const char *textSection) noexcept
    : build(build), modelType(modelType), textSection(textSection), next(std::exchange(lastFamily(), this)) {}

const Family &Family::of(const Config &config) {
  const std::string wanted = config.text("model_type");
  llvm::SmallVector<llvm::StringRef> known;
  for (const Family *family = lastFamily(); family; family = family->next) {
    if (family->modelType == wanted)
      return *family;
    known.push_back(family->modelType);
  }
  llvm::sort(known);
  config.reject("model_type", "mlac knows ", llvm::join(known, ", "));
}

Config Family::textConfig(const Config &config) const {
  if (!textSection)
    return config;
  const std::optional<Config> text = config.section(textSection);
  if (!text)
    config.reject(textSection, "it must hold the language model's config");
  return text->inheriting(config);
}

} // namespace mlac
