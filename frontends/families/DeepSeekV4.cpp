// DeepSeek-V4: compressed attention and experts in every layer, around a residual of several streams.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

using mlir::Value;

/// Small blocks have pools that overlap, and so many rows that an indexer chooses. transformers saves the ratios apart
/// from the layers' types.
std::vector<Compression> readCompressions(const Config &config) {
  constexpr int64_t kFineRatio = 4, kCoarseRatio = 128, kMaxRatio = 1024;
  const auto fine = [](int64_t ratio) { return Compression{ratio, 2, true}; };
  std::vector<Compression> layers;
  if (!config.has("layer_types")) {
    for (const int64_t ratio : config.counts("compress_ratios", readLayerCount(config), kMaxRatio))
      layers.push_back(ratio == kFineRatio ? fine(ratio) : Compression{ratio});
    layers.resize(readLayerCount(config)); // the rest is for a draft
    return layers;
  }
  constexpr const char *kFine = "compressed_sparse_attention", *kCoarse = "heavily_compressed_attention";
  const Config rates = config.section("compress_rates").value_or(config);
  const std::array<Compression, 3> kinds = {Compression(), fine(rates.integer(kFine, 1, kMaxRatio, kFineRatio)),
                                            Compression{rates.integer(kCoarse, 1, kMaxRatio, kCoarseRatio)}};
  for (const size_t type : readLayerTypes(config, "layer_types", {"sliding_attention", kFine, kCoarse}))
    layers.push_back(kinds[type]);
  return layers;
}

/// 1 for each layer in which a token's id alone decides on its experts.
std::vector<size_t> findHashedLayers(const Config &config) {
  if (config.has("mlp_layer_types"))
    return readLayerTypes(config, "mlp_layer_types", {"moe", "hash_moe"});
  std::vector<size_t> isHashed(config.integer("num_hash_layers", 0, kMaxLayers, 3), 1);
  isHashed.resize(readLayerCount(config));
  return isHashed;
}

BlockByLayer expertsOf(const Config &config, GraphBuilder &graph) {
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
  return [=, &graph, isHashed = findHashedLayers(config)](int64_t index) {
    return mixtureOfExperts(graph, isHashed[index] != 0 ? hashed : ranked);
  };
}

void build(const Config &given, GraphBuilder &graph) {
  const double turnedShare = std::min(given.number("partial_rotary_factor", 0.125), 1.0);
  const auto rotary = static_cast<int64_t>(static_cast<double>(given.size("head_dim")) * turnedShare);
  const Config config = given.withDefaults({{"index_topk", 512}, {"index_n_heads", 64}, {"qk_rope_head_dim", rotary}});
  checkActivation(config);
  const BlockByLayer attention = compressedAttention(config, graph, readCompressions(config));
  const BlockByLayer mlps = expertsOf(config, graph);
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
