// Qwen2: Llama with biases on the queries, keys and values.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

bool hasWindowedLayers(const Config &config) {
  if (!config.flag("use_sliding_window", false) || config.is("sliding_window", nullptr))
    return false;
  if (config.has("layer_types"))
    return llvm::is_contained(config.texts("layer_types"), "sliding_attention");
  return config.integer("max_window_layers", 0, Config::kMaxSize, 28) < readLayerCount(config);
}

void build(const Config &config, GraphBuilder &graph) {
  if (hasWindowedLayers(config))
    graph.limitContext(config.size("sliding_window", 4096), "sliding_window");
  const Block attention = groupedAttention(config, graph, {.inputs = true, .output = false});
  buildDecoder(config, graph, attention, denseMlps(config, graph));
}

const Family kQwen2("qwen2", build);

} // namespace
} // namespace mlac
