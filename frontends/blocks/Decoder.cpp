#include "frontends/blocks/Blocks.h"

namespace mlac {

void buildDecoder(const Config &config, GraphBuilder &graph, const Block &attention, const BlockByLayer &mlps,
                  const DecoderScales &scales) {
  if (const std::string activation = config.text("hidden_act", "silu"); activation != "silu" && activation != "swish")
    config.reject("hidden_act", "mlac knows \"silu\"");
  const int64_t vocabulary = config.size("vocab_size");

  // Of two tied matrices a checkpoint may keep either. If it has both, each serves its own end.
  std::string embedding = "model.embed_tokens";
  std::string head = "lm_head";
  if (config.flag("tie_word_embeddings", false)) {
    if (!graph.checkpointHas(head + ".weight"))
      head = embedding;
    else if (!graph.checkpointHas(embedding + ".weight"))
      embedding = head;
  }

  // The stream is kept divided by the branches' scale, so that the sums stay plain ones, which kernels can fuse.
  // Only the norms read it, and they see the difference in their epsilon alone.
  const double epsilon = config.number("rms_norm_eps", 1e-6) / (scales.branches * scales.branches);
  mlir::Value x = graph.embed(embedding, vocabulary, config.size("hidden_size"));
  x = graph.scale(x, scales.embedding / scales.branches);
  for (const int64_t index : llvm::seq(readLayerCount(config))) {
    const std::string layer = concat("model.layers.", index);
    x = graph.add(x, attention(layer + ".self_attn", graph.norm(layer + ".input_layernorm", x, epsilon)));
    x = graph.add(x, mlps(index)(layer + ".mlp", graph.norm(layer + ".post_attention_layernorm", x, epsilon)));
  }
  if (!config.has("num_nextn_predict_layers"))
    graph.warnIfStored(concat("model.layers.", readLayerCount(config), ".input_layernorm.weight"),
                       "num_hidden_layers ends before it");
  x = graph.norm("model.norm", graph.outputRows(x), epsilon);
  graph.finish(graph.scale(x, scales.headInput), head, vocabulary);
}

} // namespace mlac
