#include "frontends/Quantisation.h"

#include <algorithm>

namespace mlac {
namespace {

std::string lowered(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

const char *firstPresent(const Config &config, const char *key, const char *otherSpelling) {
  return config.has(key) || !config.has(otherSpelling) ? key : otherSpelling;
}

FloatKind readElement(const Config &config) {
  const char *key = firstPresent(config, "dtype", "torch_dtype");
  const std::string name = config.text(key, "float16");
  // Without tensors this only sizes the plan, and with them it is not used. So no name is refused.
  return name.ends_with("bfloat16") ? FloatKind::BF16 : name.ends_with("float32") ? FloatKind::F32 : FloatKind::F16;
}

} // namespace

Quantisation::Quantisation(const Config &config, const Path &folder) : element(readElement(config)) {
  std::optional<Config> settings = config.section("quantization_config");
  std::string assumedMethod = "awq";
  for (const auto &[file, method] : {std::pair("quant_config.json", "awq"), std::pair("quantize_config.json", "gptq")})
    if (!settings && !folder.empty() && std::filesystem::exists(folder / file)) {
      settings = Config::read(folder / file);
      assumedMethod = method;
    }
  if (!settings)
    return;

  if (const std::string method = lowered(settings->text("quant_method", assumedMethod)); method != "awq")
    settings->reject("quant_method", "mlac reads AWQ and unquantised checkpoints, not ", method);
  if (const char *key = firstPresent(*settings, "version", "format");
      !lowered(settings->text(key, "gemm")).ends_with("gemm"))
    settings->reject(key, "mlac reads AWQ in the layout \"gemm\"");
  if (const char *key = firstPresent(*settings, "bits", "w_bit"); settings->size(key, 4) != 4)
    settings->reject(key, "mlac reads AWQ with 4 bits");
  const char *groupKey = firstPresent(*settings, "group_size", "q_group_size");
  group = settings->integer(groupKey, -1, Config::kMaxSize, 128);
  if (group == 0)
    settings->reject(groupKey, "it must be positive, or -1 for one group");
  skipped = settings->texts("modules_to_not_convert");
}

WeightFormat Quantisation::projectionFormat(const WeightName &weight) const {
  const auto isNamed = [&](const std::string &fragment) { return weight.name.find(fragment) != std::string::npos; };
  if (group == 0 || std::ranges::any_of(skipped, isNamed))
    return floatFormat();
  const int64_t k = weight.columns.value_or(1);
  return {element == FloatKind::BF16 ? FloatKind::BF16 : FloatKind::F16, group < 0 ? k : std::min(group, k)};
}

} // namespace mlac
