// The files of a checkpoint that concern its weights.
#pragma once

#include <array>

namespace mlac {

constexpr const char *kSingleWeightFile = "model.safetensors", *kWeightIndexFile = "model.safetensors.index.json";

struct QuantiserFile {
  const char *name, *method;
};
/// Settings that quantisers leave beside the config.
constexpr std::array<QuantiserFile, 3> kQuantiserFiles = {
    {{"quant_config.json", "awq"}, {"quantize_config.json", "gptq"}, {"hf_quant_config.json", "modelopt"}}};

constexpr const char *kAdapterConfigFile = "adapter_config.json";
constexpr std::array kAdapterWeightFiles = {"adapter_model.safetensors", "adapter_model.bin"};

} // namespace mlac
