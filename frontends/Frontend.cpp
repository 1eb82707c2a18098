#include "frontends/Frontend.h"

#include "frontends/Families.h"
#include "frontends/checkpoint/Safetensors.h"

using namespace mlir;

namespace mlac {
namespace {

struct Family {
  std::string_view modelType;
  void (*build)(const Config &, GraphBuilder &);
};
constexpr std::array<Family, 2> kFamilies = {{{"deepseek_v2", buildDeepSeekV2}, {"deepseek_v3", buildDeepSeekV3}}};

const Family &familyOf(const Config &config) {
  const std::string modelType = config.text("model_type");
  std::string known;
  for (const Family &family : kFamilies) {
    if (family.modelType == modelType)
      return family;
    known += concat(known.empty() ? "" : ", ", family.modelType);
  }
  config.reject("model_type", "mlac knows ", known);
}

/// The other settings files beside a config.json belong to it. A config of another name stands alone.
Path folderOf(const Path &model) {
  if (std::filesystem::is_directory(model))
    return model;
  return model.filename() == "config.json" ? std::filesystem::absolute(model).parent_path() : Path();
}

std::optional<WeightReader> openFolder(const Path &folder, int64_t groupHint) {
  if (!std::filesystem::is_directory(folder))
    fail(folder.string(), " is not a folder of weights");
  if (std::unique_ptr<TensorStore> store = openSafetensors(folder))
    return WeightReader(std::move(store), groupHint);
  return std::nullopt;
}

} // namespace

ModelFiles::ModelFiles(const Path &path)
    : folder(folderOf(path)), config(Config::read(std::filesystem::is_directory(path) ? path / "config.json" : path)),
      build(familyOf(config).build), quantisation(config, folder) {}

std::optional<WeightReader> ModelFiles::openWeights(const Path &weightsFolder) const {
  return openFolder(weightsFolder, quantisation.groupSize());
}

std::vector<int> ModelFiles::endTokens() const {
  std::vector<int> tokens = config.tokenIds("eos_token_id");
  if (const Path generation = folder / "generation_config.json"; !folder.empty() && std::filesystem::exists(generation))
    for (const int token : Config::read(generation).tokenIds("eos_token_id"))
      if (!llvm::is_contained(tokens, token))
        tokens.push_back(token);
  return tokens;
}

OwningOpRef<ModuleOp> ModelFiles::import(MLIRContext &context, const WeightReader *weights) const {
  Builder attributes(&context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(attributes.getUnknownLoc());
  module.get()->setAttr(model::kMaxContextName, attributes.getI64IntegerAttr(readMaxContext(config)));
  module.get()->setAttr(model::kEndTokensName, attributes.getDenseI32ArrayAttr(endTokens()));
  GraphBuilder graph(*module, quantisation, weights);
  build(config, graph);
  return module;
}

std::optional<WeightReader> openWeightsForDump(const Path &folder) {
  // The config tells apart formats whose tensors have the same names, so that none is misread as AWQ.
  const Path config = folder / "config.json";
  return openFolder(folder,
                    std::filesystem::exists(config) ? Quantisation(Config::read(config), folder).groupSize() : 0);
}

} // namespace mlac
