// Qwen2 is Llama with biases on the queries, keys and values. Qwen3 has norms of each head instead, and may have
// experts.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

BlockByLayer attentionWith(const Config &config, GraphBuilder &graph, GroupedOptions options) {
  return groupedAttention(config, graph, options, readWindows(config, readQwenSlidingLayers(config), 4096));
}

BlockByLayer normedAttention(const Config &config, GraphBuilder &graph) {
  if (config.has("layer_types"))
    readLayerTypes(config, "layer_types", {"full_attention", "sliding_attention"});
  const bool hasBiases = config.flag("attention_bias", false);
  return attentionWith(config, graph, {.inputBiases = hasBiases, .outputBias = hasBiases, .normsHeads = true});
}

void buildQwen2(const Config &config, GraphBuilder &graph) {
  const BlockByLayer attention = attentionWith(config, graph, {.inputBiases = true});
  buildDecoder(config, graph, attention, denseMlps(config, graph));
}

void buildQwen3(const Config &config, GraphBuilder &graph) {
  const BlockByLayer attention = normedAttention(config.withDefaults({{"head_dim", 128}}), graph);
  buildDecoder(config, graph, attention, denseMlps(config, graph));
}

BlockByLayer sparseMlps(const Config &config, GraphBuilder &graph) {
  const int64_t experts =
      config.sizeOrNone(config.firstPresent("num_experts", "num_local_experts"), model::RoutingType::kMaxExperts);
  if (experts == 0)
    return denseMlps(config, graph);
  Mixture mixture = readMixture(config, experts);
  mixture.normalise = config.flag("norm_topk_prob", false);
  return [sparse = mixtureOfExperts(graph, mixture), dense = denseMlps(config, graph),
          period = config.size("decoder_sparse_step", 1),
          denseLayers = config.counts("mlp_only_layers", 0, kMaxLayers)](int64_t index) {
    return (index + 1) % period == 0 && !llvm::is_contained(denseLayers, index) ? sparse : dense(index);
  };
}

/// It has no first layers without a window.
void buildQwen3Moe(const Config &config, GraphBuilder &graph) {
  const Config everyLayer = config.without("max_window_layers").withDefaults({{"max_window_layers", 0}});
  const BlockByLayer attention = normedAttention(everyLayer, graph);
  buildDecoder(config, graph, attention, sparseMlps(config, graph));
}

const Family kFamilies[] = {{"qwen2", buildQwen2}, {"qwen3", buildQwen3}, {"qwen3_moe", buildQwen3Moe}};

} // namespace
} // namespace mlac
