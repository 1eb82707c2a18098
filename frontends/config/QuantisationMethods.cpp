#include "frontends/config/QuantisationMethods.h"

#include "text/tokenizer/Pattern.h"

#include <algorithm>
#include <cmath>
#include <fnmatch.h>
#include <map>

namespace mlac {
namespace {

std::string lowered(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// The scheme that `read` gives, or one that holds its complaint.
Scheme orRefusal(const std::function<Scheme()> &read) {
  try {
    return read();
  } catch (const Error &error) {
    return {.hints = {}, .refusal = error.what()};
  }
}

/// `key` is where `settings` have the expression.
Schemes::LayerTest matching(const std::string &expression, const Config &settings, const std::string &key) {
  try {
    return [pattern = Pattern::regex(expression)](const std::string &layer) { return pattern.matchesStartOf(layer); };
  } catch (const Error &error) {
    settings.reject(key, error.what());
  }
}

void skipByFragment(const std::vector<std::string> &fragments, Schemes &schemes) {
  for (const std::string &fragment : fragments)
    schemes.skip([fragment](const std::string &layer) { return contains(layer, fragment); });
}

Scheme inGroups(Coding coding, const Config &settings, const char *key, int64_t fallback) {
  const int64_t group = settings.integer(key, -1, Config::kMaxSize, fallback);
  if (group == 0)
    settings.reject(key, "it must be positive, or -1 for one group");
  if (coding != Coding::Int4 && group > 0 && group % 16 != 0)
    settings.reject(key, "mlac reads ", isFp4(coding) ? "FP4" : "FP8", " in groups that are a multiple of 16");
  return {coding, {.group = group, .blockRows = 1}, {}};
}

Scheme fp4Scheme(Coding coding, const Config &settings) {
  return inGroups(coding, settings, "group_size", usualGroupOf(coding));
}

Scheme fp8InBlocks(int64_t rows, int64_t columns) { return {Coding::Fp8, {.group = columns, .blockRows = rows}, {}}; }
/// A scale for each row or for the matrix. Tensors that have blocks all the same have the usual ones.
Scheme fp8WithoutBlocks() { return {Coding::Fp8, {.group = -1}, {}}; }

Scheme fp8InBlocks(const Config &settings, const char *key) {
  const std::vector<double> block = settings.positives(key, 2);
  if (std::ranges::max(block) > Config::kMaxSize || std::fmod(block[0], 1) != 0 || std::fmod(block[1], 16) != 0)
    settings.reject(key, "a block must have whole rows, and a multiple of 16 columns");
  return fp8InBlocks(static_cast<int64_t>(block[0]), static_cast<int64_t>(block[1]));
}

void requireFourBits(const Config &settings, const char *key, const char *method) {
  if (settings.size(key, 4) != 4)
    settings.reject(key, "mlac reads ", method, " with 4 bits");
}

void readAwq(const Config &settings, Schemes &schemes) {
  if (const char *key = settings.firstPresent("version", "format");
      !lowered(settings.text(key, "gemm")).ends_with("gemm"))
    settings.reject(key, "mlac reads AWQ in the layout \"gemm\"");
  requireFourBits(settings, settings.firstPresent("bits", "w_bit"), "AWQ");
  schemes.assignToOthers(inGroups(Coding::Int4, settings, settings.firstPresent("group_size", "q_group_size"), 128));
}

Scheme gptqScheme(const Config &settings) {
  const char *key = settings.firstPresent("checkpoint_format", "format");
  const std::string layout = lowered(settings.text(key, "gptq"));
  if (layout != "gptq" && layout != "gptq_v2")
    settings.reject(key, "mlac reads GPTQ in the layouts \"gptq\" and \"gptq_v2\"");
  if (settings.flag("is_marlin_format", false))
    settings.reject("is_marlin_format", "mlac reads GPTQ in the layouts \"gptq\" and \"gptq_v2\"");
  requireFourBits(settings, "bits", "GPTQ");
  Scheme scheme = inGroups(Coding::Int4, settings, "group_size", 128);
  scheme.hints.hasShortZeros = layout == "gptq";
  scheme.hints.claimsSymmetry = settings.flag("sym", false);
  scheme.hints.hasActOrder = settings.flag("desc_act", false) && !settings.flag("static_groups", false);
  return scheme;
}

/// A key of `dynamic` is a pattern. After "-:" it leaves layers out, and otherwise it has their own settings.
void readGptq(const Config &settings, Schemes &schemes) {
  schemes.assignToOthers(gptqScheme(settings));
  const std::optional<Config> dynamic = settings.holdsSection("dynamic") ? settings.section("dynamic") : std::nullopt;
  if (!dynamic)
    return;
  for (const std::string &key : dynamic->keys())
    if (key.starts_with("-:"))
      schemes.skip(matching(key.substr(2), *dynamic, key));
    else if (const std::optional<Config> own = dynamic->section(key))
      schemes.assign(matching(key.substr(key.starts_with("+:") ? 2 : 0), *dynamic, key),
                     orRefusal([&] { return gptqScheme(own->inheriting(settings.without("dynamic"))); }));
}

Scheme autoRoundScheme(const Config &settings) {
  const char *key = settings.firstPresent("packing_format", "backend");
  const std::string packing = lowered(settings.text(key, "auto_round:auto_gptq"));
  if (!contains(packing, "gptq") && !contains(packing, "awq") && !contains(packing, "exllama") &&
      packing != "auto_round" && packing != "auto")
    settings.reject(key, "mlac reads AutoRound in the packings of GPTQ and AWQ");
  if (!settings.text("data_type", "int").starts_with("int"))
    settings.reject("data_type", "mlac reads AutoRound's integers");
  requireFourBits(settings, "bits", "AutoRound");
  Scheme scheme = inGroups(Coding::Int4, settings, "group_size", 128);
  scheme.hints.hasShortZeros = contains(packing, "gptq") && !contains(packing, "gptqmodel");
  scheme.hints.claimsSymmetry = settings.flag("sym", false);
  return scheme;
}

/// A key of `extra_config` is a layer's name or a pattern. There may be one for each expert.
void readAutoRound(const Config &settings, Schemes &schemes) {
  const Config common = settings.without("extra_config");
  schemes.assignToOthers(orRefusal([&] { return autoRoundScheme(common); }));
  const std::optional<Config> extra = settings.section("extra_config");
  if (!extra)
    return;
  for (const std::string &key : extra->keys()) {
    const std::optional<Config> own = extra->section(key);
    if (!own)
      continue;
    std::optional<Scheme> scheme;
    if (own->size("bits", 4) < 16)
      scheme = orRefusal([&] { return autoRoundScheme(own->inheriting(common)); });
    if (key.find_first_of("*+?[(|\\^$") == std::string::npos)
      schemes.assignByName(key, scheme);
    else if (scheme)
      schemes.assign(matching(".*(?:" + key + ")", *extra, key), *scheme);
    else
      schemes.skip(matching(".*(?:" + key + ")", *extra, key));
  }
}

void readFp8(const Config &settings, Schemes &schemes) {
  if (settings.text("fmt", "e4m3") != "e4m3")
    settings.reject("fmt", "mlac reads FP8 as \"e4m3\"");
  schemes.assignToOthers(settings.has("weight_block_size") ? fp8InBlocks(settings, "weight_block_size")
                                                           : fp8WithoutBlocks());
  skipByFragment(settings.texts("ignored_layers"), schemes);
  schemes.expectsFp8Activations = !settings.is("activation_scheme", "static");
  // The releases of DeepSeek and GLM keep these in floats, and their configs do not say so.
  skipByFragment({".indexer.weights_proj", ".compressor."}, schemes);
}

Scheme modelOptScheme(const Config &settings) {
  const std::string algorithm = lowered(settings.text("quant_algo"));
  if (algorithm == "fp8_pb_wo")
    return fp8InBlocks(128, 128);
  if (algorithm == "nvfp4" || algorithm == "w4a16_nvfp4" || algorithm == "w4a8_nvfp4_fp8")
    return fp4Scheme(Coding::Nvfp4, settings);
  if (algorithm == "mxfp4" || algorithm == "w4a8_mxfp4_fp8")
    return fp4Scheme(Coding::Mxfp4, settings);
  if (algorithm != "fp8" && algorithm != "fp8_per_channel_per_token")
    settings.reject("quant_algo", "of ModelOpt's formats mlac reads FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, NVFP4, "
                                  "W4A16_NVFP4, W4A8_NVFP4_FP8, MXFP4 and W4A8_MXFP4_FP8");
  return fp8WithoutBlocks();
}

/// Whether a layer is `module`, or lies within it. A config may list hundreds, so only a real glob is matched as one.
Schemes::LayerTest within(const std::string &module) {
  if (module.find_first_of("*?[") == std::string::npos)
    return [module, start = module + "."](const std::string &layer) {
      return layer == module || layer.starts_with(start);
    };
  return [module, parts = module + ".*"](const std::string &layer) {
    return fnmatch(module.c_str(), layer.c_str(), 0) == 0 || fnmatch(parts.c_str(), layer.c_str(), 0) == 0;
  };
}

/// A key is a layer, or the module that holds a layer's experts. The layers that are left out stay in floats.
void readModelOptLayers(const Config &layers, Schemes &schemes) {
  for (const std::string &key : layers.keys())
    if (const std::optional<Config> own = layers.section(key)) {
      const Scheme scheme = orRefusal([&] { return modelOptScheme(*own); });
      if (key.ends_with("experts"))
        schemes.assign(within(key), scheme);
      else
        schemes.assignByName(key, scheme);
    }
}

/// hf_quant_config.json has the settings one level down, and some that a config's copy lacks. Without an algorithm,
/// only the cache is quantised.
void readModelOpt(const Config &outer, Schemes &schemes) {
  const Config inner = outer.section("quantization").value_or(outer);
  const Config settings = outer.has("quant_algo") ? outer.inheriting(inner) : inner;
  if (!settings.has("quant_algo"))
    return;
  if (!settings.is("quant_algo", "MIXED_PRECISION"))
    schemes.assignToOthers(orRefusal([&] { return modelOptScheme(settings); }));
  else if (const std::optional<Config> layers = settings.section("quantized_layers"))
    readModelOptLayers(*layers, schemes);
  else
    schemes.assignToOthers(orRefusal([&]() -> Scheme {
      settings.reject("quantized_layers", "MIXED_PRECISION must give each layer's format there");
    }));
  for (const std::string &entry : settings.texts(settings.firstPresent("exclude_modules", "ignore")))
    schemes.skip(within(entry));
}

void readMlx(const Config &settings, Schemes &schemes) {
  schemes.assignToOthers(orRefusal([&]() -> Scheme {
    settings.reject("bits", "these are the settings of MLX, whose quantised weights mlac does not read");
  }));
}

/// Where no format is named, compressed-tensors tells the two apart by their groups.
Coding compressedFp4Coding(const Config &weights, const Config &owner) {
  const std::string format = owner.text("format", "mixed-precision");
  if (format == "mixed-precision")
    return weights.is("group_size", usualGroupOf(Coding::Mxfp4)) ? Coding::Mxfp4 : Coding::Nvfp4;
  if (format != "nvfp4-pack-quantized" && format != "mxfp4-pack-quantized")
    owner.reject("format", "mlac reads NVFP4 as \"nvfp4-pack-quantized\", and MXFP4 as \"mxfp4-pack-quantized\"");
  return format.starts_with("nv") ? Coding::Nvfp4 : Coding::Mxfp4;
}

/// `owner` has the `format`.
Scheme compressedScheme(const Config &weights, const Config &owner) {
  const bool isFloat = weights.text("type", "int") == "float";
  const int64_t bits = weights.size("num_bits", 4);
  if (isFloat && bits == 4) {
    if (!weights.flag("symmetric", true))
      weights.reject("symmetric", "mlac reads FP4 without zero points");
    return fp4Scheme(compressedFp4Coding(weights, owner), weights);
  }
  if (bits != (isFloat ? 8 : 4))
    weights.reject("num_bits", "mlac reads integers of 4 bits and floats of 4 or 8");
  if (const std::string format = owner.text("format", "pack-quantized");
      format != "mixed-precision" &&
      (isFloat ? format != "float-quantized" && format != "naive-quantized" : format != "pack-quantized"))
    owner.reject("format", "mlac reads 4-bit integers as \"pack-quantized\", and FP8 as \"float-quantized\"");
  Scheme scheme = isFloat && weights.has("block_structure")
                      ? fp8InBlocks(weights, "block_structure")
                      : inGroups(isFloat ? Coding::Fp8 : Coding::Int4, weights, "group_size", -1);
  scheme.hints.isAsymmetric = !weights.flag("symmetric", true);
  scheme.hints.hasActOrder = weights.is("actorder", "group") || weights.is("actorder", true);
  return scheme;
}

std::vector<Config> configGroupsOf(const std::optional<Config> &settings) {
  const std::optional<Config> groups = settings ? settings->section("config_groups") : std::nullopt;
  return groups ? groups->sections() : std::vector<Config>();
}

/// A transform of a weight is part of the stored weight. Any other would have to run with the model.
void refuseOnlineTransforms(const Config &settings) {
  for (const Config &transform : configGroupsOf(settings.section("transform_config")))
    for (const Config &step : transform.sectionList("apply"))
      if (const std::string location = step.text("location"); location != "weight_input" && location != "weight_output")
        step.reject("location", "mlac does not rotate activations");
}

/// A target is a layer's name, a pattern after "re:", or a class of modules, and they win in that order.
void readCompressedTensors(const Config &settings, Schemes &schemes) {
  refuseOnlineTransforms(settings);
  if (const auto sparsity = settings.section("sparsity_config");
      sparsity && sparsity->text("format", "dense") != "dense")
    sparsity->reject("format", "mlac reads sparse weights only as \"dense\"");
  const auto isFp8 = [](const Config &values) { return values.is("type", "float") && values.is("num_bits", 8); };
  for (const Config &group : configGroupsOf(settings)) {
    const std::optional<Config> weights = group.section("weights");
    if (!weights)
      continue;
    if (const auto inputs = group.holdsSection("input_activations") ? group.section("input_activations") : std::nullopt)
      schemes.expectsFp8Activations |= isFp8(*weights) && isFp8(*inputs) && inputs->is("dynamic", true);
    const Scheme scheme = orRefusal([&] { return compressedScheme(*weights, group.has("format") ? group : settings); });
    for (const std::string &target : group.has("targets") ? group.texts("targets") : std::vector<std::string>{"Linear"})
      if (target == "Linear")
        schemes.assignToOthers(scheme);
      else if (target.starts_with("re:"))
        schemes.assign(matching(target.substr(3), group, "targets"), scheme);
      else
        schemes.assignByName(target, scheme);
  }
  for (const std::string &entry : settings.texts("ignore"))
    if (entry.starts_with("re:"))
      schemes.skip(matching(entry.substr(3), settings, "ignore"));
    else
      schemes.skip([entry](const std::string &layer) { return layer.ends_with(entry); });
}

} // namespace

Schemes readSchemes(const Config &settings, const std::string &assumedMethod) {
  static const std::map<std::string, void (*)(const Config &, Schemes &)> readers = {
      {"auto-round", readAutoRound},
      {"awq", readAwq},
      {"compressed-tensors", readCompressedTensors},
      {"fbgemm-fp8", readFp8},
      {"fp8", readFp8},
      {"gptq", readGptq},
      {"intel/auto-round", readAutoRound},
      {"mlx", readMlx},
      {"modelopt", readModelOpt},
      {"modelopt-fp4", readModelOpt},
      {"modelopt-fp8", readModelOpt},
      {"modelopt-mixed", readModelOpt}};
  std::string method = lowered(settings.text("quant_method", assumedMethod));
  std::ranges::replace(method, '_', '-');
  const auto reader = readers.find(method);
  if (reader == readers.end())
    settings.reject("quant_method",
                    "mlac reads awq, gptq, auto-round, compressed-tensors, fp8, fbgemm_fp8 and modelopt");
  Schemes schemes;
  reader->second(settings, schemes);
  skipByFragment(settings.texts("modules_to_not_convert"), schemes);
  return schemes;
}

void readExpertType(const Config &config, Schemes &schemes) {
  const std::string type = config.text("expert_dtype", "fp8");
  if (type == "fp4")
    schemes.assign([](const std::string &layer) { return contains(layer, ".experts."); },
                   {Coding::Mxfp4, {.group = usualGroupOf(Coding::Mxfp4)}, {}});
  else if (type != "fp8")
    config.reject("expert_dtype", "mlac reads experts as \"fp4\" or \"fp8\"");
}

} // namespace mlac
