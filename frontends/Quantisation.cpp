#include "frontends/Quantisation.h"

#include "runtime/text/Pattern.h"

#include <algorithm>
#include <cmath>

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
  if (!settings)
    settings = config.section("compression_config"); // its name in early versions of compressed-tensors
  std::string assumedMethod = "awq";
  for (const auto &[file, method] : {std::pair("quant_config.json", "awq"), std::pair("quantize_config.json", "gptq")})
    if (!folder.empty() && std::filesystem::is_regular_file(folder / file)) {
      if (!settings) {
        settings = Config::read(folder / file);
        assumedMethod = method;
      } else if (settings->is("quant_method", method)) {
        settings = settings->inheriting(Config::read(folder / file));
      }
    }
  if (!settings)
    return;

  const std::string method = lowered(settings->text("quant_method", assumedMethod));
  if (method == "awq")
    readAwq(*settings);
  else if (method == "gptq")
    readGptq(*settings);
  else if (method == "fp8")
    readFp8(*settings);
  else if (method == "compressed-tensors" || method == "compressed_tensors")
    readCompressedTensors(*settings);
  else
    settings->reject("quant_method", "mlac reads awq, gptq, compressed-tensors and fp8, not ", method);
  skipByFragment(settings->texts("modules_to_not_convert"));
}

void Quantisation::readAwq(const Config &settings) {
  if (const char *key = firstPresent(settings, "version", "format");
      !lowered(settings.text(key, "gemm")).ends_with("gemm"))
    settings.reject(key, "mlac reads AWQ in the layout \"gemm\"");
  if (const char *key = firstPresent(settings, "bits", "w_bit"); settings.size(key, 4) != 4)
    settings.reject(key, "mlac reads AWQ with 4 bits");
  readGroup(settings, firstPresent(settings, "group_size", "q_group_size"), 128);
}

void Quantisation::readGptq(const Config &settings) {
  const char *key = firstPresent(settings, "checkpoint_format", "format");
  const std::string layout = lowered(settings.text(key, "gptq"));
  if (layout != "gptq" && layout != "gptq_v2")
    settings.reject(key, "mlac reads GPTQ in the layouts \"gptq\" and \"gptq_v2\"");
  if (settings.flag("is_marlin_format", false))
    settings.reject("is_marlin_format", "mlac reads GPTQ in the layouts \"gptq\" and \"gptq_v2\"");
  if (settings.size("bits", 4) != 4)
    settings.reject("bits", "mlac reads GPTQ with 4 bits");
  readGroup(settings, "group_size", 128);
  promised.gptqZeroShortage = layout == "gptq" ? 1 : 0;
  promised.hasActOrder = settings.flag("desc_act", false) && !settings.flag("static_groups", false);
}

void Quantisation::readFp8(const Config &settings) {
  if (settings.text("fmt", "e4m3") != "e4m3")
    settings.reject("fmt", "mlac reads FP8 as \"e4m3\"");
  coding = Coding::Fp8;
  readBlock(settings, "weight_block_size");
  skipByFragment(settings.texts("ignored_layers"));
}

void Quantisation::readCompressedTensors(const Config &settings) {
  if (settings.section("transform_config"))
    settings.reject("transform_config", "mlac does not rotate activations");
  const std::optional<Config> groups = settings.section("config_groups");
  for (const Config &group : groups ? groups->sections() : std::vector<Config>())
    if (const std::optional<Config> weights = group.section("weights")) {
      readScheme(*weights);
      const Config &owner = group.has("format") ? group : settings;
      const std::string format = owner.text("format", "pack-quantized");
      if (coding == Coding::Int4 ? format != "pack-quantized"
                                 : format != "float-quantized" && format != "naive-quantized")
        owner.reject("format", "mlac reads 4-bit integers as \"pack-quantized\", and FP8 as \"float-quantized\"");
    }
  for (const std::string &entry : settings.texts("ignore")) {
    if (!entry.starts_with("re:")) {
      skips.emplace_back([skipped = entry + ".weight"](const std::string &name) { return name.ends_with(skipped); });
      continue;
    }
    try {
      skips.emplace_back([pattern = Pattern::regex(entry.substr(3))](const std::string &name) {
        return pattern.matchesStartOf(name.substr(0, name.rfind('.')));
      });
    } catch (const Error &error) {
      settings.reject("ignore", error.what());
    }
  }
}

void Quantisation::readScheme(const Config &weights) {
  const bool isFloat = weights.text("type", "int") == "float";
  if (weights.size("num_bits", 4) != (isFloat ? 8 : 4))
    weights.reject("num_bits", "mlac reads integers of 4 bits and floats of 8");
  coding = isFloat ? Coding::Fp8 : Coding::Int4;
  promised.isAsymmetric = !weights.flag("symmetric", true);
  if (weights.has("block_structure"))
    readBlock(weights, "block_structure");
  else
    readGroup(weights, "group_size", -1);
  promised.hasActOrder = weights.is("actorder", "group") || weights.is("actorder", true);
}

void Quantisation::readGroup(const Config &settings, const char *key, int64_t fallback) {
  promised.group = settings.integer(key, -1, Config::kMaxSize, fallback);
  promised.blockRows = 1;
  if (promised.group == 0)
    settings.reject(key, "it must be positive, or -1 for one group");
  if (coding == Coding::Fp8 && promised.group > 0 && promised.group % 16 != 0)
    settings.reject(key, "mlac reads FP8 in groups that are a multiple of 16");
}

void Quantisation::readBlock(const Config &settings, const char *key) {
  promised.group = -1;
  if (!settings.has(key))
    return;
  const std::vector<double> block = settings.positives(key, 2);
  if (std::ranges::max(block) > Config::kMaxSize || std::fmod(block[0], 1) != 0 || std::fmod(block[1], 16) != 0)
    settings.reject(key, "a block must have whole rows, and a multiple of 16 columns");
  promised.blockRows = static_cast<int64_t>(block[0]);
  promised.group = static_cast<int64_t>(block[1]);
}

void Quantisation::skipByFragment(const std::vector<std::string> &fragments) {
  for (const std::string &fragment : fragments)
    skips.emplace_back([fragment](const std::string &name) { return name.find(fragment) != std::string::npos; });
}

WeightFormat Quantisation::projectionFormat(const WeightName &weight) const {
  if (promised.group == 0 || std::ranges::any_of(skips, [&](const auto &matches) { return matches(weight.name); }))
    return floatFormat();
  const int64_t k = weight.columns.value_or(1);
  const FloatKind scales = coding == Coding::Fp8        ? FloatKind::F32
                           : element == FloatKind::BF16 ? element
                                                        : FloatKind::F16;
  return {scales, promised.group < 0 ? k : std::min(promised.group, k), coding};
}

} // namespace mlac
