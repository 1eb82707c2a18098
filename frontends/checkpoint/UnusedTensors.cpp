#include "frontends/checkpoint/UnusedTensors.h"

#include "frontends/checkpoint/DeclaredWeights.h"
#include "frontends/checkpoint/Spellings.h"
#include "support/Error.h"
#include "support/Units.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <fnmatch.h>

using namespace mlir;

namespace mlac {
namespace {

constexpr StringLiteral kSpareTensorsName = "checkpoint.spare_tensors";

/// What releases of any family hold beside the model. As for any tensor, a checkpoint may leave out "model.".
constexpr std::array kHarmless = {
    // Drafts, a trainer's value head, and the parts that read images.
    "model.mtp.*", "model.mtp_layers.*", "model.medusa_head.*", "model.v_head.*", "model.vision_tower.*",
    "model.vision_model.*", "model.visual.*", "model.mm_projector.*", "model.multi_modal_projector.*",
    // What RoPE computes from the config, and Transformer Engine's notes.
    "*.rotary_emb.*inv_freq", "*.rotary_emb.*cos_cached", "*.rotary_emb.*sin_cached", "*._extra_state",
    // For rounding activations or the cache, which mlac keeps wider.
    "*[._]input_scale", "*.input_scale_ub", "*.input_global_scale", "*.input_zero_point", "*[._]output_scale",
    "*.output_zero_point", "*.act_scale", "*[._]activation_scale", "*.[qkv]_scale", "*.kv_scale", "*.prob_scale",
    "*.[qkv]_zero_point", "*_proj.[kv]_bias", "*_quantizer._amax",
    // compressed-tensors' rotations, which the weights include.
    "*_weight_input.weight", "*_weight_input.perm", "*_weight_output.weight", "*_weight_output.perm"};

SmallVector<StringRef> sparedBy(ModuleOp module) {
  const Attribute given = module->getAttr(kSpareTensorsName);
  if (!given)
    return {};
  const auto globs = dyn_cast<ArrayAttr>(given);
  if (!globs || !llvm::all_of(globs, llvm::IsaPred<StringAttr>))
    fail("the module's ", kSpareTensorsName.str(), " must be a list of strings");
  return SmallVector<StringRef>(globs.getAsValueRange<StringAttr>());
}

bool matchesAny(const auto &globs, ArrayRef<std::string> names) {
  return llvm::any_of(globs, [&](StringRef glob) {
    const std::string pattern = glob.str();
    return llvm::any_of(names, [&](const std::string &name) { return fnmatch(pattern.c_str(), name.c_str(), 0) == 0; });
  });
}

std::string printable(StringRef name) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::printEscapedString(name.take_front(200), stream);
  return text;
}

std::string layerOf(const std::string &name) { return WeightName{name, 0, {}}.layer(); }

/// The tensors that a module's declarations read.
class UsedTensors {
public:
  UsedTensors(ModuleOp module, const CheckedTensors &tensors) : tensors(tensors) {
    for (const model::WeightOp declaration : module.getOps<model::WeightOp>())
      forEachMatrix(declaration, [&](const WeightName &weight, int64_t) {
        names.insert(weight.name);
        if (weight.name == weight.sibling(WeightReader::kInputOrder))
          names.insert(weight.sibling("g_idx"));
        else if (weight.columns && !weight.isExpertTable()) // which shares its layer with the router
          matrices.try_emplace(weight.layer(), weight);
      });
  }

  bool contains(const std::string &name) const {
    const auto matrix = matrices.find(layerOf(name));
    return names.contains(name) ||
           (matrix != matrices.end() && isPartOf(tensors, matrix->second, StringRef(name).rsplit('.').second));
  }

private:
  const CheckedTensors &tensors;
  llvm::StringSet<> names;
  llvm::StringMap<WeightName> matrices; ///< by layer
};

/// AutoGPTQ gives every linear a bias, and compressed-tensors once gave symmetric weights zero points.
bool addsOnlyZeros(const CheckedTensors &tensors, const std::string &name) {
  return (name.ends_with("bias") || name.ends_with(".weight_zero_point")) &&
         (tensors.find(name)->dtype.empty() || tensors.isAllZeros(name));
}

} // namespace

void spareTensors(ModuleOp module, StringRef glob) {
  SmallVector<StringRef> globs = sparedBy(module);
  if (!llvm::is_contained(globs, glob))
    globs.push_back(glob);
  module->setAttr(kSpareTensorsName, Builder(module).getStrArrayAttr(globs));
}

bool sparesTensor(ModuleOp module, const std::string &name) { return matchesAny(sparedBy(module), name); }

void refuseUnusedTensors(ModuleOp module, const TensorStore &store) {
  const CheckedTensors tensors(store);
  const UsedTensors used(module, tensors);
  const SmallVector<StringRef> spared = sparedBy(module);
  std::vector<std::string> unused = store.names();
  std::erase_if(unused, [&](const std::string &name) {
    const std::vector<std::string> meanings = meaningsOf(name);
    return llvm::any_of(meanings, [&](const std::string &meaning) { return used.contains(meaning); }) ||
           matchesAny(spared, meanings) || matchesAny(kHarmless, meanings) || addsOnlyZeros(tensors, name);
  });
  if (unused.empty())
    return;

  constexpr size_t kMaxListed = 4;
  llvm::sort(unused, [](StringRef a, StringRef b) { return a.compare_numeric(b) < 0; });
  std::string list;
  for (const std::string &name : ArrayRef(unused).take_front(kMaxListed))
    list += concat(list.empty() ? "" : ", ", printable(name));
  if (unused.size() > kMaxListed)
    list += concat(" and ", formatCount(std::ssize(unused) - int64_t{kMaxListed}), " more");
  fail(store.origin(), " has tensors that the model does not use: ", list,
       ". Check that the config is this model's. To leave them out all the same, add --ignore-tensors GLOB");
}

void refuseMissingTensors(ModuleOp module, const TensorStore &index) {
  llvm::StringSet<> stored;
  for (const std::string &name : index.names())
    for (const std::string &meaning : meaningsOf(name)) {
      stored.insert(meaning);
      if (meaning.ends_with(".qweight") || meaning.ends_with(".weight_packed"))
        stored.insert(layerOf(meaning) + ".weight");
    }
  for (model::WeightOp declaration : module.getOps<model::WeightOp>())
    if (const WeightName first = weightNamed(declaration.getSymName(), declaration.getType(), 0);
        !stored.contains(first.name) && first.name != first.sibling(WeightReader::kInputOrder))
      fail(index.origin(), ": the tensor ", first.name, " is missing. Check that the config is this model's");
}

} // namespace mlac
