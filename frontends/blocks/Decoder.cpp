#include "frontends/blocks/Blocks.h"

#include "llvm/ADT/StringExtras.h"

namespace mlac {
namespace {

/// They follow the model's own layers. A config may have lost their count, but only a draft has an `enorm`.
void spareDraftLayers(const Config &config, GraphBuilder &graph) {
  constexpr int64_t kMaxUncounted = 8;
  const int64_t first = readLayerCount(config);
  int64_t end = first;
  while (end < first + kMaxUncounted && graph.checkpointHas(concat("model.layers.", end, ".enorm.weight")))
    ++end;
  end = std::max(end, first + config.integer("num_nextn_predict_layers", 0, kMaxLayers, 0));
  for (const int64_t index : llvm::seq(first, end)) {
    const std::string layer = concat("model.layers.", index);
    if (graph.checkpointHas(layer + ".input_layernorm.weight") && !graph.checkpointHas(layer + ".enorm.weight"))
      mlir::emitWarning(mlir::UnknownLoc::get(graph.context()))
          << layer
          << " is left out as a draft layer, but it has no enorm, as drafts do. Check num_hidden_layers and "
             "num_nextn_predict_layers";
    graph.spareTensors(layer + ".*");
  }
}

} // namespace

std::vector<size_t> readLayerTypes(const Config &config, const char *key, llvm::ArrayRef<llvm::StringRef> known) {
  std::vector<size_t> types;
  for (const std::string &type : config.texts(key))
    types.push_back(llvm::find(known, type) - known.begin());
  if (std::ssize(types) < readLayerCount(config) || llvm::is_contained(types, known.size()))
    config.reject(key, "it must say \"", llvm::join(known, "\" or \""), "\" for each layer");
  types.resize(readLayerCount(config));
  return types;
}

void checkActivation(const Config &config) {
  if (const std::string activation = config.text("hidden_act", "silu"); activation != "silu" && activation != "swish")
    config.reject("hidden_act", "mlac knows \"silu\"");
}

/// Of two tied matrices a checkpoint may keep either. If it has both, each serves its own end.
Tables readTables(const Config &config, GraphBuilder &graph, Tables names) {
  if (!config.flag("tie_word_embeddings", false))
    return names;
  graph.spareTensors(names.head + ".weight");
  if (!graph.checkpointHas(names.head + ".weight"))
    names.head = names.embedding;
  else if (!graph.checkpointHas(names.embedding + ".weight"))
    names.embedding = names.head;
  return names;
}

void buildDecoder(const Config &config, GraphBuilder &graph, const BlockByLayer &attention, const BlockByLayer &mlps,
                  const DecoderScales &scales) {
  checkActivation(config);
  const int64_t vocabulary = config.size("vocab_size");
  const auto [embedding, head] = readTables(config, graph, {"model.embed_tokens", "lm_head"});

  // The stream is kept divided by the branches' scale, so that the sums stay plain ones, which kernels can fuse.
  // Only the norms read it, and they see the difference in their epsilon alone.
  const double epsilon = config.number("rms_norm_eps", 1e-6) / (scales.branches * scales.branches);
  mlir::Value x = graph.embed(embedding, vocabulary, config.size("hidden_size"));
  x = graph.scale(x, scales.embedding / scales.branches);
  for (const int64_t index : llvm::seq(readLayerCount(config))) {
    const std::string layer = concat("model.layers.", index);
    x = graph.add(x, attention(index)(layer + ".self_attn", graph.norm(layer + ".input_layernorm", x, epsilon)));
    x = graph.add(x, mlps(index)(layer + ".mlp", graph.norm(layer + ".post_attention_layernorm", x, epsilon)));
  }
  spareDraftLayers(config, graph);
  x = graph.norm("model.norm", graph.outputRows(x), epsilon);
  graph.finish(graph.scale(x, scales.headInput), head, vocabulary);
}

} // namespace mlac
