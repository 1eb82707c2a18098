#include "frontends/Frontend.h"

#include "frontends/Family.h"
#include "frontends/checkpoint/FileNames.h"
#include "frontends/checkpoint/Safetensors.h"
#include "frontends/checkpoint/Spellings.h"
#include "frontends/checkpoint/UnusedTensors.h"

using namespace mlir;

namespace mlac {
namespace {

/// The other settings files beside a config.json belong to it. A config of another name stands alone.
Path folderOf(const Path &model) {
  if (std::filesystem::is_directory(model))
    return model;
  return model.filename() == "config.json" ? std::filesystem::absolute(model).parent_path() : Path();
}

std::optional<WeightReader> openFolder(const Path &folder, const FormatHints &hints, const LayerHints &layerHints) {
  if (!std::filesystem::is_directory(folder))
    fail(folder.string(), " is not a folder of weights");
  if (std::unique_ptr<TensorStore> store = openSafetensors(folder))
    return WeightReader(withOtherSpellings(std::move(store)), hints, layerHints);
  return std::nullopt;
}

} // namespace

ModelFiles::ModelFiles(const Path &path)
    : ModelFiles(Config::read(std::filesystem::is_directory(path) ? path / "config.json" : path), folderOf(path)) {}

ModelFiles::ModelFiles(Config settings, Path home)
    : folder(std::move(home)), config(std::move(settings)), family(Family::of(config)),
      textConfig(family.textConfig(config)), quantisation(textConfig, folder) {}

std::optional<WeightReader> ModelFiles::openWeights(const Path &weightsFolder) const {
  return openFolder(weightsFolder, quantisation.hints(), quantisation.layerHints());
}

ModelFiles ModelFiles::withoutDraft() const {
  ModelFiles files = *this;
  files.textConfig = textConfig.without("num_nextn_predict_layers");
  return files;
}

std::vector<int> ModelFiles::endTokens() const {
  llvm::SetVector<int, std::vector<int>> tokens;
  tokens.insert_range(config.tokenIds("eos_token_id"));
  tokens.insert_range(textConfig.tokenIds("eos_token_id"));
  return tokens.takeVector();
}

OwningOpRef<ModuleOp> ModelFiles::import(MLIRContext &context, const WeightReader *weights) const {
  return import(context, weights, [&](const std::string &name) { return weights && weights->contains(name); });
}

OwningOpRef<ModuleOp> ModelFiles::importAhead(MLIRContext &context, const TensorStore *index) const {
  // What is not known yet must not be the reason for a refusal.
  return import(context, nullptr, [&](const std::string &name) {
    return !index || hasTensorsFor(CheckedTensors(*index), {name, 0, {}});
  });
}

OwningOpRef<ModuleOp> ModelFiles::import(MLIRContext &context, const WeightReader *weights,
                                         GraphBuilder::WeightTest isStored) const {
  Builder attributes(&context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(attributes.getUnknownLoc());
  module.get()->setAttr(model::kMaxContextName, attributes.getI64IntegerAttr(readMaxContext(textConfig)));
  module.get()->setAttr(model::kEndTokensName, attributes.getDenseI32ArrayAttr(endTokens()));
  if (quantisation.expectsFp8Activations())
    module.get()->setAttr(kFp8ActivationsName, attributes.getUnitAttr());
  GraphBuilder graph(*module, quantisation, weights, std::move(isStored));
  family.build(textConfig, graph);
  return module;
}

std::optional<WeightReader> openWeightsForDump(const Path &folder) {
  // The config tells apart formats whose tensors have the same names and shapes.
  if (std::filesystem::exists(folder / "config.json"))
    return ModelFiles(folder).openWeights(folder);
  return openFolder(folder, {}, {});
}

std::unique_ptr<TensorStore> openIndex(const Path &folder) {
  std::unique_ptr<TensorStore> index = openSafetensorsIndex(folder);
  return index ? withOtherSpellings(std::move(index)) : nullptr;
}

void refuseAdapter(ModuleOp module, const Path &folder, bool hasWeights) {
  constexpr const char *kTypicalTensor = "base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight";
  const auto has = [&](const char *name) { return std::filesystem::exists(folder / name); };
  if (has(kAdapterConfigFile) && (!hasWeights || llvm::any_of(kAdapterWeightFiles, has)) &&
      !sparesTensor(module, kTypicalTensor))
    fail((folder / kAdapterConfigFile).string(),
         " shows an adapter beside the weights, and mlac does not apply adapters. Merge it into the weights first. To "
         "run them without it, add --ignore-tensors 'base_model.*'");
}

} // namespace mlac
