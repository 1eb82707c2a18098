// Llama: grouped-query attention and dense MLPs.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

void build(const Config &config, GraphBuilder &graph) {
  const bool hasBiases = config.flag("attention_bias", false);
  const Block attention = groupedAttention(config, graph, {.inputs = hasBiases, .output = hasBiases});
  buildDecoder(config, graph, attention, denseMlps(config, graph));
}

const Family kLlama("llama", build);

} // namespace
} // namespace mlac
