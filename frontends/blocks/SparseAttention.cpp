// Attention to some of the context: V3.2's indexers, and V4's compressed rows.
#include "frontends/blocks/Blocks.h"

#include <cmath>

namespace mlac {
namespace {

using mlir::Value;
using model::Pairing;

/// What all indexers share. They differ in their keys, and in where RoPE lies.
struct Indexer {
  Indexer(const Config &config, int64_t rotary)
      : heads(config.integer("index_n_heads", 1, 1024)), width(config.integer("index_head_dim", rotary, 1024, 128)),
        kept(config.size("index_topk", 2048)) {}

  Value query(GraphBuilder &graph, const std::string &layer, Value queryLatent) const {
    return graph.splitHeads(graph.projection(layer + ".wq_b", queryLatent, heads * width), heads);
  }

  /// The model's constant factors on the scores are positive, and so change no choice.
  Value select(GraphBuilder &graph, const std::string &layer, Value x, Value turnedQuery, Value keys) const {
    const Value weights = graph.plainProjection(layer + ".weights_proj", x, heads);
    return graph.create<model::SelectOp>(model::SelectionType::get(graph.context(), kept), turnedQuery, weights, keys);
  }

  int64_t heads, width, kept;
};

/// Whether each layer has an indexer of its own. A config may say so in three ways.
std::vector<bool> findIndexedLayers(const Config &config) {
  std::vector<bool> isIndexed(readLayerCount(config));
  const char *key = config.firstPresent("indexer_types", "index_topk_pattern");
  if (!config.has(key)) {
    const int64_t period = config.size("index_topk_freq", 1);
    const int64_t offset = config.integer("index_skip_topk_offset", 0, kMaxLayers, 2);
    for (int64_t index = 0; index < std::ssize(isIndexed); ++index)
      isIndexed[index] = std::max<int64_t>(index - offset + 1, 0) % period == 0;
    if (!isIndexed.front())
      config.reject("index_skip_topk_offset", "the first layer needs an indexer of its own");
    return isIndexed;
  }
  std::vector<std::string> types;
  if (config.holdsText(key))
    for (const char letter : config.text(key))
      types.emplace_back(letter == 'F' ? "full" : letter == 'S' ? "shared" : "");
  else
    types = config.texts(key);
  const auto isKnown = [](const std::string &type) { return type == "full" || type == "shared"; };
  if (types.size() < isIndexed.size() || !llvm::all_of(types, isKnown) || types.front() != "full")
    config.reject(key, "it must say ", config.holdsText(key) ? "F or S" : "\"full\" or \"shared\"", " for each of the ",
                  isIndexed.size(), " layers, and give the first an indexer");
  for (size_t index = 0; index < isIndexed.size(); ++index)
    isIndexed[index] = types[index] == "full";
  return isIndexed;
}

class CompressedAttention {
public:
  CompressedAttention(const Config &config, GraphBuilder &graph, bool hasIndexers)
      : graph(graph), heads(readHeadCount(config)), rotary(readRotaryWidth(config)),
        width(config.integer("head_dim", rotary, 1024)), queryRank(config.size("q_lora_rank")),
        groups(config.integer("o_groups", 1, heads)), groupRank(config.size("o_lora_rank")),
        window(config.size("sliding_window")), epsilon(config.number("rms_norm_eps", 1e-6)),
        ropes(readRopePair(config, rotary)) {
    if (heads % groups != 0)
      config.reject("o_groups", "it must divide the ", heads, " attention heads");
    if (config.integer("num_key_value_heads", 1, heads, 1) != 1)
      config.reject("num_key_value_heads", "all of V4's heads share one key");
    if (config.flag("attention_bias", false))
      config.reject("attention_bias", "V4's attention has no biases");
    if (hasIndexers)
      indexer.emplace(config, rotary);
    if (width % 2 != 0 || (indexer && indexer->width % 2 != 0))
      config.reject(width % 2 != 0 ? "head_dim" : "index_head_dim", "RoPE turns pairs, so it must be even");
  }

  Value operator()(const Compression &compression, const std::string &layer, Value x) const {
    const RopeSettings &rope = compression.ratio == 0 ? ropes.near : ropes.far;
    const Value queryLatent = graph.norm(layer + ".q_norm", graph.projection(layer + ".wq_a", x, queryRank), epsilon);
    const Value rawQuery = graph.splitHeads(graph.projection(layer + ".wq_b", queryLatent, heads * width), heads);
    const Value query = turnEnd(graph.weightlessNorm(rawQuery, epsilon), rope);
    const Value row =
        turnEnd(graph.norm(layer + ".kv_norm", graph.projection(layer + ".wkv", x, width), epsilon), rope);

    Keys keys = {.history = graph.cache(layer, row, window),
                 .sinks = graph.preciseTensor(layer + ".attn_sink", {heads})};
    if (compression.ratio != 0)
      keys.recent = std::exchange(keys.history, compress(layer + ".compressor", x, width, compression));
    if (compression.isIndexed && indexer) {
      const std::string name = layer + ".indexer";
      const Value indexKeys = compress(name + ".compressor", x, indexer->width, compression);
      keys.selection =
          indexer->select(graph, name, x, turnEnd(indexer->query(graph, name, queryLatent), rope), indexKeys);
    }
    // A row is its own value, and so the result carries the keys' turns.
    const Value attended = turnEnd(graph.attention(query, keys, 0, 1 / std::sqrt(width)), rope.reversed());
    const Value grouped = graph.projectionForEachHead(layer + ".wo_a", graph.splitHeads(attended, groups), groupRank);
    return graph.projection(layer + ".wo_b", graph.joinHeads(grouped), model::Tensor(x).width());
  }

private:
  Value turnEnd(Value input, const RopeSettings &rope) const {
    return graph.partialRope(input, model::Tensor(input).width() - rotary, rope, Pairing::Adjacent);
  }

  /// The history of the pooled rows.
  Value compress(const std::string &layer, Value x, int64_t rowWidth, const Compression &compression) const {
    const int64_t ratio = compression.ratio;
    const int64_t parts = compression.poolBlocks;
    const Value values = graph.plainProjection(layer + ".wkv", x, parts * rowWidth);
    const Value gates = graph.plainProjection(layer + ".wgate", x, parts * rowWidth);
    const Value pending = graph.cache(layer + ".pending", graph.concat({values, gates}), parts * ratio);
    const Value offsets = graph.preciseTensor(layer + ".ape", {ratio, parts * rowWidth});
    const Value norm = graph.vector(layer + ".norm.weight", rowWidth);
    const Value rows = graph.create<model::CompressOp>(model::Tensor(x).withWidth(rowWidth), pending, offsets, norm,
                                                       graph.f32(epsilon), graph.frequenciesOf(ropes.far));
    return graph.cache(layer, rows, /*window=*/0, ratio);
  }

  GraphBuilder &graph;
  int64_t heads, rotary, width, queryRank, groups, groupRank, window;
  double epsilon;
  RopePair ropes;
  std::optional<Indexer> indexer;
};

} // namespace

SelectorByLayer indexers(const Config &config, GraphBuilder &graph) {
  constexpr double kKeyEpsilon = 1e-6;
  const Pairing pairing = config.flag("indexer_rope_interleave", false) ? Pairing::Adjacent : Pairing::Halves;
  const int64_t rotary = readRotaryWidth(config);
  const auto latest = std::make_shared<Value>();
  const Selector own = [=, &graph, indexer = Indexer(config, rotary), rope = graph.readRope(config, rotary)](
                           const std::string &attention, Value x, Value queryLatent) {
    const std::string layer = attention + ".indexer";
    const Value query = graph.partialRope(indexer.query(graph, layer, queryLatent), 0, rope, pairing);
    const Value key =
        graph.layerNorm(layer + ".k_norm", graph.projection(layer + ".wk", x, indexer.width), kKeyEpsilon);
    return *latest =
               indexer.select(graph, layer, x, query, graph.cache(layer, graph.partialRope(key, 0, rope, pairing)));
  };
  const Selector shared = [latest](const std::string &, Value, Value) { return *latest; };
  return [own, shared, isIndexed = findIndexedLayers(config)](int64_t index) {
    return index >= std::ssize(isIndexed) || isIndexed[index] ? own : shared;
  };
}

BlockByLayer compressedAttention(const Config &config, GraphBuilder &graph, std::vector<Compression> layers) {
  const CompressedAttention attend(config, graph, std::ranges::any_of(layers, &Compression::isIndexed));
  return
      [attend, layers = std::move(layers)](int64_t index) -> Block { return std::bind_front(attend, layers[index]); };
}

} // namespace mlac
