// Llama: grouped-query attention and dense MLPs.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

/// Other architectures have been released under Llama's name.
bool hasWindowedLayers(const Config &config) {
  const std::vector<std::string> types = config.texts("layer_types");
  for (const std::string &type : types)
    if (type != "full_attention" && type != "sliding_attention")
      config.reject("layer_types", "mlac knows \"full_attention\" and \"sliding_attention\"");
  return llvm::is_contained(llvm::ArrayRef(types).take_front(readLayerCount(config)), "sliding_attention") &&
         !config.is("sliding_window", nullptr);
}

void build(const Config &config, GraphBuilder &graph) {
  if (hasWindowedLayers(config))
    graph.limitContext(config.integer("sliding_window", 1, int64_t{1} << 30), "sliding_window");
  const bool hasBiases = config.flag("attention_bias", false);
  const Block attention = groupedAttention(config, graph, {.inputs = hasBiases, .output = hasBiases});
  buildDecoder(config, graph, attention, denseMlps(config, graph));
}

const Family kLlama("llama", build);

} // namespace
} // namespace mlac
