#include "frontends/config/Quantisation.h"

#include "frontends/checkpoint/FileNames.h"
#include "frontends/config/QuantisationMethods.h"

namespace mlac {
namespace {

FloatKind readElement(const Config &config) {
  const std::string name = config.text(config.firstPresent("dtype", "torch_dtype"), "float16");
  // Without tensors this only sizes the plan, and with them it is not used. So no name is refused.
  return name.ends_with("bfloat16") ? FloatKind::BF16 : name.ends_with("float32") ? FloatKind::F32 : FloatKind::F16;
}

/// Some quantisers write no `quant_method`.
std::string guessMethod(const Config &settings) {
  return settings.has("quant_algo") || settings.has("producer") ? "modelopt" : "awq";
}

Schemes findSchemes(const Config &config, const Path &folder) {
  std::optional<Config> settings = config.section("quantization_config");
  if (!settings)
    settings = config.section("compression_config"); // its name in early versions of compressed-tensors
  if (!(settings && settings->has("quant_method")) && config.holdsSection("quantization"))
    if (const std::optional<Config> mlx = config.section("quantization"); mlx && mlx->has("group_size"))
      return readSchemes(*mlx, "mlx");

  std::string assumedMethod = settings ? guessMethod(*settings) : "";
  for (const auto &[file, method] : kQuantiserFiles)
    if (!folder.empty() && std::filesystem::is_regular_file(folder / file)) {
      if (!settings) {
        settings = Config::read(folder / file);
        assumedMethod = method;
      } else if (settings->is("quant_method", method)) {
        settings = settings->inheriting(Config::read(folder / file));
      }
    }
  if (!settings)
    return {};
  Schemes schemes = readSchemes(*settings, assumedMethod);
  if (settings->is("quant_method", "fp8"))
    readExpertType(config, schemes);
  return schemes;
}

} // namespace

Quantisation::Quantisation(const Config &config, const Path &folder)
    : element(readElement(config)), schemes(std::make_shared<Schemes>(findSchemes(config, folder))) {}

LayerHints Quantisation::layerHints() const { return std::bind_front(&Schemes::hintsFor, schemes); }

WeightFormat Quantisation::projectionFormat(const WeightName &weight) const {
  const Scheme *scheme = schemes->promisedFor(weight.layer());
  if (!scheme)
    return floatFormat();
  const int64_t k = weight.columns.value_or(1);
  const FloatKind scales = scheme->coding != Coding::Int4 ? FloatKind::F32
                           : element == FloatKind::BF16   ? element
                                                          : FloatKind::F16;
  return {scales, scheme->hints.group < 0 ? k : std::min(scheme->hints.group, k), scheme->coding};
}

bool Quantisation::hasActOrder(const WeightName &weight) const {
  const Scheme *scheme = schemes->promisedFor(weight.layer());
  return scheme && scheme->hints.hasActOrder;
}

} // namespace mlac
