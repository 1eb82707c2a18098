// DeepSeek-V4: compressed attention and experts in every layer, around a residual of several streams.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

using mlir::Value;

/// In the first layers, a token's id alone decides on its experts.
BlockByLayer hashedMlps(const Config &config, GraphBuilder &graph) {
  if (config.text("scoring_func", "sqrtsoftplus") != "sqrtsoftplus")
    config.reject("scoring_func", "V4 scores with \"sqrtsoftplus\"");
  if (!config.flag("norm_topk_prob", true))
    config.reject("norm_topk_prob", "V4 always divides its experts' scores by their sum");
  Mixture ranked = readMixture(config, config.integer("n_routed_experts", 1, model::RoutingType::kMaxExperts));
  ranked.shared = config.sizeOrNone("n_shared_experts", 1024);
  ranked.expert.limit = config.number("swiglu_limit", 10);
  ranked.expert.names = {.gate = ".w1", .up = ".w3", .down = ".w2"};
  ranked.scoring = model::Scoring::SqrtSoftplus;
  ranked.normalise = true;
  ranked.scale = config.positive("routed_scaling_factor", 1.5);

  Mixture hashed = ranked;
  hashed.table = ".gate.tid2eid";
  hashed.vocabulary = config.size("vocab_size");
  ranked.rankBias = ".gate.bias";
  return [=, &graph, hashedLayers = config.integer("num_hash_layers", 0, kMaxLayers, 3)](int64_t index) {
    return mixtureOfExperts(graph, index < hashedLayers ? hashed : ranked);
  };
}

void build(const Config &given, GraphBuilder &graph) {
  const Config config = given.withDefaults({{"index_topk", 512}, {"index_n_heads", 64}});
  checkActivation(config);
  const BlockByLayer attention = compressedAttention(config, graph);
  const BlockByLayer mlps = hashedMlps(config, graph);
  const HyperConnections connections(config, graph);
  const auto [embedding, head] = readTables(config, graph, {"embed", "head"});
  const int64_t vocabulary = config.size("vocab_size");
  const double epsilon = config.number("rms_norm_eps", 1e-6);

  Value streams = connections.start(graph.embed(embedding, vocabulary, config.size("hidden_size")));
  for (const int64_t index : llvm::seq(readLayerCount(config))) {
    const std::string layer = concat("layers.", index);
    const auto addBranch = [&](const char *name, const Block &block) {
      const std::string branch = concat(layer, ".", name);
      streams = connections.around(concat(layer, ".hc_", name), streams,
                                   [&](Value x) { return block(branch, graph.norm(branch + "_norm", x, epsilon)); });
    };
    addBranch("attn", attention(index));
    addBranch("ffn", mlps(index));
  }
  graph.finish(graph.norm("norm", connections.finish("hc_head", graph.outputRows(streams)), epsilon), head, vocabulary);
}

const Family kDeepSeekV4("deepseek_v4", build);

} // namespace
} // namespace mlac
