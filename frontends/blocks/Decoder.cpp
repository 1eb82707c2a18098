#include "frontends/blocks/Blocks.h"

#include "llvm/ADT/StringExtras.h"

namespace mlac {
namespace {

using mlir::Value;

int64_t readDraftCount(const Config &config) { return config.integer("num_nextn_predict_layers", 0, kMaxLayers, 0); }

/// They follow the model's own layers. A config may have lost their count, but only a draft has an `enorm`.
void spareDraftLayers(const Config &config, GraphBuilder &graph) {
  constexpr int64_t kMaxUncounted = 8;
  const int64_t first = readLayerCount(config);
  int64_t end = first;
  while (end < first + kMaxUncounted && graph.checkpointHas(concat("model.layers.", end, ".enorm.weight")))
    ++end;
  end = std::max(end, first + readDraftCount(config));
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

class Decoder {
public:
  Decoder(const Config &config, GraphBuilder &graph, const BlockByLayer &attention, const BlockByLayer &mlps,
          const DecoderScales &scales)
      : config(config), graph(graph), attention(attention), mlps(mlps), scales(scales),
        vocabulary(config.size("vocab_size")), tables(readTables(config, graph, {"model.embed_tokens", "lm_head"})),
        // The stream is kept divided by the branches' scale, so that the sums stay plain ones, which kernels can fuse.
        // Only the norms read it, and they see the difference in their epsilon alone.
        epsilon(config.number("rms_norm_eps", 1e-6) / (scales.branches * scales.branches)) {
    checkActivation(config);
  }

  /// Returns the stream before its last norm.
  Value buildModel() const {
    Value x = graph.scale(embed(), scales.embedding / scales.branches);
    for (const int64_t index : llvm::seq(readLayerCount(config)))
      x = applyLayer(index, x);
    spareDraftLayers(config, graph);
    predict("model.norm", x);
    return x;
  }

  /// Only the first of several draft layers. It shares the model's tables, of which a checkpoint may hold copies.
  void buildDraft(Value modelStream) const {
    const int64_t index = readLayerCount(config);
    const int64_t width = model::Tensor(modelStream).width();
    const std::string layer = concat("model.layers.", index);
    const auto modelState = [&] { return graph.norm("model.norm", modelStream, epsilon); };
    graph.addDraft(layer, width, modelState, [&](Value state) {
      const Value both =
          graph.concat({graph.norm(layer + ".enorm", embed(), epsilon), graph.norm(layer + ".hnorm", state, epsilon)});
      const Value x = applyLayer(index, graph.plainProjection(layer + ".eh_proj", both, width));
      predict(layer + ".shared_head.norm", x);
      return graph.norm(layer + ".shared_head.norm", x, epsilon);
    });
  }

private:
  Value embed() const { return graph.embed(tables.embedding, vocabulary, config.size("hidden_size")); }

  Value applyLayer(int64_t index, Value x) const {
    const std::string layer = concat("model.layers.", index);
    x = graph.add(x, attention(index)(layer + ".self_attn", graph.norm(layer + ".input_layernorm", x, epsilon)));
    return graph.add(x, mlps(index)(layer + ".mlp", graph.norm(layer + ".post_attention_layernorm", x, epsilon)));
  }

  void predict(const std::string &norm, Value x) const {
    const Value rows = graph.norm(norm, graph.outputRows(x), epsilon);
    graph.finish(graph.scale(rows, scales.headInput), tables.head, vocabulary);
  }

  const Config &config;
  GraphBuilder &graph;
  const BlockByLayer &attention, &mlps;
  DecoderScales scales;
  int64_t vocabulary;
  Tables tables;
  double epsilon;
};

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
  Decoder(config, graph, attention, mlps, scales).buildModel();
}

void buildDecoderAndDraft(const Config &config, GraphBuilder &graph, const BlockByLayer &attention,
                          const BlockByLayer &mlps) {
  const Decoder decoder(config, graph, attention, mlps, {});
  const Value stream = decoder.buildModel();
  if (readDraftCount(config) > 0)
    decoder.buildDraft(stream);
}

} // namespace mlac
