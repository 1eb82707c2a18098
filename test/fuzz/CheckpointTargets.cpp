#include "frontends/checkpoint/Safetensors.h"
#include "frontends/checkpoint/Spellings.h"
#include "frontends/checkpoint/WeightReader.h"
#include "frontends/config/Quantisation.h"
#include "frontends/config/Rope.h"
#include "test/fuzz/Target.h"
#include "test/unit/TemporaryFolder.h"

#include <cmath>
#include <cstring>

namespace mlac::fuzz {
namespace {

constexpr int64_t kRows = 8, kColumns = 32, kDataBytes = 4096;
constexpr const char *kLayer = "mlp.experts.1.up_proj.";

WeightName sampleWeight() { return {std::string(kLayer) + "weight", kRows, kColumns}; }

/// Its first 32 words are a valid `g_idx`: 0, 1, 0, 1 and so on. No byte is a NaN in FP8.
std::string fileWithHeader(std::string_view header) {
  const uint64_t length = header.size();
  std::string file(reinterpret_cast<const char *>(&length), sizeof length);
  file += header;
  for (int64_t i = 0; i < kDataBytes; ++i)
    file += static_cast<char>(i < 4 * kColumns ? i % 8 == 4 : i % 113);
  return file;
}

std::string headerOf(const std::vector<std::pair<std::string, StoredTensor>> &tensors, const char *prefix = kLayer) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t start = 0;
  for (const auto &[name, tensor] : tensors) {
    int64_t bytes = bytesOfDtype(tensor.dtype);
    for (const int64_t size : tensor.shape)
      bytes *= size;
    header[prefix + name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {start, start + bytes}}};
    start += bytes;
  }
  return header.dump();
}

/// The sanitizers do not watch a mapped file, so each tensor's place in it is checked here.
void checkPlaces(const TensorStore &store, std::string_view file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const Json header = parseJsonObject(file.substr(sizeof length, length), "the header");
  const std::string_view data = file.substr(sizeof length + length);
  for (const auto &[name, description] : header.items()) {
    const StoredTensor *tensor = store.find(name);
    if (!tensor || bytesOfDtype(tensor->dtype) == 0 || std::ranges::count(tensor->shape, 0) > 0)
      continue;
    int64_t elements = 1;
    for (const int64_t size : tensor->shape)
      require(!__builtin_mul_overflow(elements, size, &elements) && elements <= std::ssize(data), "a tensor fits");
    const int64_t columns = tensor->shape.size() > 1 ? tensor->shape.back() : 1;
    std::string bytes(elements * bytesOfDtype(tensor->dtype), '\0');
    store.read(name, {0, elements / columns, 0, columns}, bytes.data());
    require(bytes == data.substr(description.at("data_offsets").at(0), bytes.size()), "it is read from its place");
  }
}

/// The input is a header, which is given its length and some data, or else a whole file.
void exerciseSafetensors(std::string_view input) {
  static const TemporaryFolder folder;
  const std::string file = input.starts_with("{\"") ? fileWithHeader(input) : std::string(input);
  writeFile(folder / "model.safetensors", file);
  std::unique_ptr<TensorStore> store = openSafetensors(folder / ".");
  checkPlaces(*store, file);

  const WeightReader reader(withOtherSpellings(std::move(store)), {});
  reader.formatOf(sampleWeight());
  const std::vector<float> all = reader.readDecoded(sampleWeight(), 0, kRows).values;
  const std::vector<float> some = reader.readDecoded(sampleWeight(), 3, 2).values;
  require(all.size() == kRows * kColumns && some.size() == 2 * kColumns, "a weight has the shape that was asked for");
  const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  require(std::ranges::equal(some, std::span(all).subspan(3 * kColumns, some.size()), same), "rows read alike alone");
}

struct SampleShards {
  SampleShards() {
    writeFile(folder / "1.safetensors", fileWithHeader(headerOf({{"a", {"U8", {1}}}, {"b", {"U8", {1}}}}, "")));
    writeFile(folder / "2.safetensors", fileWithHeader(headerOf({{"a", {"U8", {2}}}, {"c", {"U8", {2}}}}, "")));
  }
  TemporaryFolder folder;
};

void exerciseIndex(std::string_view input) {
  static const SampleShards shards;
  writeFile(shards.folder / "model.safetensors.index.json", input);
  const std::unique_ptr<TensorStore> store = openSafetensors(shards.folder / ".");
  require(store != nullptr, "shards that are there are not taken for missing weights");
  const Json home = parseJsonObject(input, "the index").at("weight_map").value("a", Json());
  if (home == "1.safetensors" || home == "2.safetensors")
    require(store->find("a") && store->find("a")->shape[0] == (home == "1.safetensors" ? 1 : 2),
            "the index settles which shard holds a tensor");
}

void exerciseConfig(std::string_view input) {
  static const TemporaryFolder folder;
  writeFile(folder / "config.json", input);
  const Config config = Config::read(folder / "config.json");
  for (const int id : config.tokenIds("eos_token_id"))
    require(id >= -1 && id <= Config::kMaxSize, "a token id is in range");

  const Quantisation quantisation(config, {});
  const WeightFormat format = quantisation.projectionFormat(sampleWeight());
  require(format.group >= 0 && format.group <= kColumns && quantisation.hints().blockRows > 0, "a group fits its row");

  const RopeSettings rope = readRope(config, 4, config.integer("max_position_embeddings", 1, 1 << 30, 2048));
  for (const float value : {rope.frequencies.at(0), rope.frequencies.at(1), rope.amplitude})
    require(std::isfinite(value) && value >= 0, "RoPE's numbers are finite");
  require(std::isfinite(static_cast<float>(rope.scoreFactor)), "the softmax scale is finite");
}

} // namespace

Target safetensorsTarget() {
  const std::string plain = headerOf({{"weight", {"BF16", {8, 32}}}});
  return {
      "safetensors",
      {plain, fileWithHeader(plain).substr(0, 1024),
       headerOf({{"qweight", {"I32", {32, 1}}}, {"qzeros", {"I32", {2, 1}}}, {"scales", {"F16", {2, 8}}}}),
       headerOf({{"g_idx", {"I32", {32}}},
                 {"qweight", {"I32", {4, 8}}},
                 {"qzeros", {"I32", {2, 1}}},
                 {"scales", {"F32", {2, 8}}}}),
       headerOf({{"weight_packed", {"I32", {8, 4}}},
                 {"weight_scale", {"BF16", {8, 2}}},
                 {"weight_zero_point", {"I8", {8, 2}}}}),
       headerOf({{"weight", {"F8_E4M3", {8, 32}}}, {"weight_scale_inv", {"F32", {1, 2}}}}),
       headerOf({{"weight", {"I8", {8, 16}}}, {"scale", {"F8_E8M0", {8, 1}}}}),
       headerOf({{"weight", {"U8", {8, 16}}}, {"weight_scale", {"F8_E4M3", {8, 2}}}, {"weight_scale_2", {"F32", {}}}}),
       headerOf({{"gate_up_proj", {"F16", {2, 16, 32}}}}, "language_model.mlp.experts.")},
      exerciseSafetensors};
}

Target indexTarget() {
  return {"index",
          {R"({"metadata": {}, "weight_map": {"a": "2.safetensors", "b": "1.safetensors", "c": "2.safetensors"}})"},
          exerciseIndex};
}

Target configTarget() {
  return {
      "config",
      {R"({"eos_token_id": [1, 2], "torch_dtype": "bfloat16", "max_position_embeddings": 163840, "rope_theta": 10000,
               "rope_scaling": {"type": "yarn", "factor": 40, "beta_fast": 32, "beta_slow": 1, "mscale": 0.707,
                                "mscale_all_dim": 0.707, "original_max_position_embeddings": 4096, "truncate": true},
               "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 16, "version": "gemm",
                                       "modules_to_not_convert": ["gate"]}})",
       R"({"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8, "low_freq_factor": 1,
                                   "high_freq_factor": 4},
               "quantization_config": {"quant_method": "gptq", "checkpoint_format": "gptq_v2", "desc_act": true}})",
       R"({"rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [1, 4], "factor": 2},
               "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}})",
       R"({"rope_scaling": {"type": "linear", "factor": 2},
               "quantization_config": {"quant_method": "compressed-tensors", "format": "pack-quantized",
                 "ignore": ["lm_head", "re:.*mlp\\.(gate|down)_proj$"],
                 "config_groups": {"0": {"weights": {"type": "int", "num_bits": 4, "group_size": 32}}}}})"},
      exerciseConfig};
}

} // namespace mlac::fuzz
