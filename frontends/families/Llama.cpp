// Llama: grouped-query attention and dense MLPs.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

void build(const Config &config, GraphBuilder &graph) {
  // Llama itself has no windows, but other architectures have been released under its name.
  const std::vector<int64_t> windows = readWindows(config, readSlidingLayers(config));
  const bool hasBiases = config.flag("attention_bias", false);
  const BlockByLayer attention =
      groupedAttention(config, graph, {.inputBiases = hasBiases, .outputBias = hasBiases}, windows);
  buildDecoder(config, graph, attention, denseMlps(config, graph));
}

const Family kLlama("llama", build);

} // namespace
} // namespace mlac
