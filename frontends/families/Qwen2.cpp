// Qwen2: Llama with biases on the queries, keys and values.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

/// Despite its name, `max_window_layers` counts the first layers, which have no window.
std::vector<bool> findSlidingLayers(const Config &config) {
  std::vector<bool> slides(readLayerCount(config));
  if (!config.flag("use_sliding_window", false) || config.is("sliding_window", nullptr))
    return slides;
  if (config.has("layer_types"))
    return readSlidingLayers(config);
  for (int64_t index = config.integer("max_window_layers", 0, Config::kMaxSize, 28); index < std::ssize(slides);
       ++index)
    slides[index] = true;
  return slides;
}

void build(const Config &config, GraphBuilder &graph) {
  const std::vector<int64_t> windows = readWindows(config, findSlidingLayers(config), 4096);
  const BlockByLayer attention = groupedAttention(config, graph, {.inputs = true, .output = false}, windows);
  buildDecoder(config, graph, attention, denseMlps(config, graph));
}

const Family kQwen2("qwen2", build);

} // namespace
} // namespace mlac
