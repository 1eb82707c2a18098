#include "frontends/blocks/Blocks.h"

#include <cmath>

namespace mlac {
namespace {

using mlir::Value;

class LatentAttention {
public:
  LatentAttention(const Config &config, GraphBuilder &graph, model::Pairing pairing, double innerEpsilon)
      : graph(graph), pairing(pairing), innerEpsilon(innerEpsilon), heads(readHeadCount(config)),
        rank(config.size("kv_lora_rank")), nope(config.size("qk_nope_head_dim")), rotary(readRotaryWidth(config)),
        valueWidth(config.size("v_head_dim")), hasBias(config.flag("attention_bias", false)),
        rope(graph.readRope(config, rotary)) {
    if (config.mentions("q_lora_rank") || !graph.checkpointHas("model.layers.0.self_attn.q_proj.weight"))
      queryRank = config.sizeOrNone("q_lora_rank");
  }

  Value operator()(const Selector &select, const std::string &layer, Value x) const {
    const Value queryLatent = queryRank == 0 ? x : compressQuery(layer, x);
    const Value q = graph.splitHeads(
        graph.projection(layer + (queryRank == 0 ? ".q_proj" : ".q_b_proj"), queryLatent, heads * (nope + rotary)),
        heads);
    const Value qNope = graph.slice(q, 0, nope);
    const Value qRope = graph.rope(graph.slice(q, nope, rotary), rope, pairing);
    const Value query = graph.concat({qNope, qRope});

    const Value compressed = graph.projection(layer + ".kv_a_proj_with_mqa", x, rank + rotary, hasBias);
    const Value latent = graph.norm(layer + ".kv_a_layernorm", graph.slice(compressed, 0, rank), innerEpsilon);
    const Value kRope = graph.rope(graph.slice(compressed, rank, rotary), rope, pairing);
    const Value kv =
        graph.splitHeads(graph.projection(layer + ".kv_b_proj", latent, heads * (nope + valueWidth)), heads);
    const Value row = graph.concat({graph.slice(kv, 0, nope), kRope, graph.slice(kv, nope, valueWidth)});

    const double scale = rope.scoreFactor / std::sqrt(nope + rotary);
    const Value selection = select ? select(layer, x, queryLatent) : Value();
    const Value attended = graph.attention(query, {graph.cache(layer, row), selection}, nope + rotary, scale);
    return graph.projection(layer + ".o_proj", graph.joinHeads(attended), model::Tensor(x).width(), hasBias);
  }

private:
  Value compressQuery(const std::string &layer, Value x) const {
    return graph.norm(layer + ".q_a_layernorm", graph.projection(layer + ".q_a_proj", x, queryRank, hasBias),
                      innerEpsilon);
  }

  GraphBuilder &graph;
  model::Pairing pairing;
  double innerEpsilon;
  int64_t heads, rank, nope, rotary, valueWidth, queryRank = 0;
  bool hasBias;
  RopeSettings rope;
};

} // namespace

int64_t readRotaryWidth(const Config &config) {
  const int64_t width = config.integer("qk_rope_head_dim", 2, 1024);
  if (width % 2 != 0)
    config.reject("qk_rope_head_dim", "RoPE turns pairs, so it must be even");
  return width;
}

BlockByLayer latentAttention(const Config &config, GraphBuilder &graph, model::Pairing pairing, double innerEpsilon,
                             SelectorByLayer selectors) {
  return [attend = LatentAttention(config, graph, pairing, innerEpsilon), selectors = std::move(selectors)](
             int64_t index) -> Block { return std::bind_front(attend, selectors ? selectors(index) : Selector()); };
}

std::vector<bool> readSlidingLayers(const Config &config) {
  const std::vector<std::string> types = config.texts("layer_types");
  std::vector<bool> slides;
  for (const std::string &type : types) {
    if (type != "full_attention" && type != "sliding_attention")
      config.reject("layer_types", "mlac knows \"full_attention\" and \"sliding_attention\"");
    slides.push_back(type == "sliding_attention");
  }
  const int64_t layers = readLayerCount(config);
  if (std::ssize(slides) < layers && llvm::is_contained(slides, true))
    config.reject("layer_types", "it must have an entry for each of the ", layers, " layers");
  slides.resize(layers);
  return slides;
}

/// Despite its name, `max_window_layers` counts the first layers, which have no window.
std::vector<bool> readQwenSlidingLayers(const Config &config) {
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

std::vector<int64_t> readWindows(const Config &config, const std::vector<bool> &slides,
                                 std::optional<int64_t> fallback) {
  std::vector<int64_t> windows(slides.size());
  for (size_t index = 0; index < slides.size(); ++index)
    if (slides[index] && !config.is("sliding_window", nullptr))
      windows[index] = config.integer("sliding_window", 1, int64_t{1} << 30, fallback);
  return windows;
}

BlockByLayer groupedAttention(const Config &config, GraphBuilder &graph, GroupedOptions options,
                              std::vector<int64_t> windows) {
  const int64_t heads = readHeadCount(config);
  const int64_t keyHeads = config.integer("num_key_value_heads", 1, heads, heads);
  if (heads % keyHeads != 0)
    config.reject("num_key_value_heads", "it must divide the ", heads, " attention heads");
  const int64_t width = config.integer("head_dim", 2, 1024, config.size("hidden_size") / heads);
  if (width % 2 != 0)
    config.reject("head_dim", "RoPE turns pairs, so a head's width must be even, not ", width);

  const double epsilon = config.number("rms_norm_eps", 1e-6);
  const auto attend = [=, &graph, rope = graph.readRope(config, width)](int64_t window, const std::string &layer,
                                                                        Value x) {
    const auto project = [&](const char *name, int64_t count) {
      return graph.splitHeads(graph.projection(layer + name, x, count * width, options.inputBiases), count);
    };
    const auto turn = [&](const char *normName, Value part) {
      return graph.rope(options.normsHeads ? graph.norm(layer + normName, part, epsilon) : part, rope,
                        model::Pairing::Halves);
    };
    const Value query = turn(".q_norm", project(".q_proj", heads));
    const Value key = turn(".k_norm", project(".k_proj", keyHeads));
    const Value row = graph.concat({key, project(".v_proj", keyHeads)});
    const Value attended = graph.attention(query, {graph.cache(layer, row, window)}, width, 1 / std::sqrt(width));
    return graph.projection(layer + ".o_proj", graph.joinHeads(attended), model::Tensor(x).width(), options.outputBias);
  };
  return [attend, windows = std::move(windows)](int64_t index) -> Block {
    return std::bind_front(attend, windows[index]);
  };
}

} // namespace mlac
