#include "frontends/Frontend.h"

#include "frontends/Family.h"
#include "frontends/checkpoint/Safetensors.h"
#include "frontends/checkpoint/Spellings.h"

using namespace mlir;

namespace mlac {
namespace {

/// The other settings files beside a config.json belong to it. A config of another name stands alone.
Path folderOf(const Path &model) {
  if (std::filesystem::is_directory(model))
    return model;
  return model.filename() == "config.json" ? std::filesystem::absolute(model).parent_path() : Path();
}

std::optional<WeightReader> openFolder(const Path &folder, const FormatHints &hints) {
  if (!std::filesystem::is_directory(folder))
    fail(folder.string(), " is not a folder of weights");
  if (std::unique_ptr<TensorStore> store = openSafetensors(folder))
    return WeightReader(withOtherSpellings(std::move(store)), hints);
  return std::nullopt;
}

} // namespace

ModelFiles::ModelFiles(const Path &path)
    : folder(folderOf(path)), config(Config::read(std::filesystem::is_directory(path) ? path / "config.json" : path)),
      family(Family::of(config)), textConfig(family.textConfig(config)), quantisation(textConfig, folder) {}

std::optional<WeightReader> ModelFiles::openWeights(const Path &weightsFolder) const {
  return openFolder(weightsFolder, quantisation.hints());
}

std::vector<int> ModelFiles::endTokens() const {
  llvm::SetVector<int, std::vector<int>> tokens;
  tokens.insert_range(config.tokenIds("eos_token_id"));
  tokens.insert_range(textConfig.tokenIds("eos_token_id"));
  if (const Path generation = folder / "generation_config.json";
      !folder.empty() && std::filesystem::is_regular_file(generation))
    tokens.insert_range(Config::read(generation).tokenIds("eos_token_id"));
  return tokens.takeVector();
}

OwningOpRef<ModuleOp> ModelFiles::import(MLIRContext &context, const WeightReader *weights) const {
  Builder attributes(&context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(attributes.getUnknownLoc());
  module.get()->setAttr(model::kMaxContextName, attributes.getI64IntegerAttr(readMaxContext(textConfig)));
  module.get()->setAttr(model::kEndTokensName, attributes.getDenseI32ArrayAttr(endTokens()));
  GraphBuilder graph(*module, quantisation, weights);
  family.build(textConfig, graph);
  return module;
}

std::optional<WeightReader> openWeightsForDump(const Path &folder) {
  // The config tells apart formats whose tensors have the same names and shapes.
  if (std::filesystem::exists(folder / "config.json"))
    return ModelFiles(folder).openWeights(folder);
  return openFolder(folder, {});
}

} // namespace mlac
