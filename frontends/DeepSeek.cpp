// DeepSeek V2 and V3: latent attention, written expanded as the model defines it, and a mixture of experts.
#include "frontends/Families.h"

#include <cmath>

namespace mlac {
namespace {

using mlir::Value;

/// What transformers assumes where a config is silent.
struct Defaults {
  const char *routing;
  int64_t denseLayers, groups, keptGroups;
  double routedScale;
};
constexpr Defaults kV2 = {"greedy", 0, 1, 1, 1.0};
constexpr Defaults kV3 = {"noaux_tc", 3, 8, 4, 2.5};

/// A size that null or 0 switches off. Leaving it out is an error, as transformers would assume a large model's.
int64_t optionalSize(const Config &config, const std::string &key, int64_t most = Config::kMaxSize) {
  return config.integer(key, 0, most, config.mentions(key) ? std::optional(0) : std::nullopt);
}

class LatentAttention {
public:
  LatentAttention(const Config &config, GraphBuilder &graph, model::Pairing pairing)
      : graph(graph), pairing(pairing), heads(config.integer("num_attention_heads", 1, 1024)),
        rank(config.size("kv_lora_rank")), nope(config.size("qk_nope_head_dim")),
        rotary(config.integer("qk_rope_head_dim", 2, 1024)), valueWidth(config.size("v_head_dim")),
        hasBias(config.flag("attention_bias", false)), rope(readRope(config, rotary, readMaxContext(config))) {
    if (rotary % 2 != 0)
      config.reject("qk_rope_head_dim", "RoPE turns pairs, so it must be even");
    if (!hasBias && graph.checkpointHas("model.layers.0.self_attn.o_proj.bias"))
      graph.warn("the checkpoint has attention biases, which are left out, since attention_bias is not true");
    if (config.mentions("q_lora_rank") || !graph.checkpointHas("model.layers.0.self_attn.q_proj.weight"))
      queryRank = optionalSize(config, "q_lora_rank");
  }

  Value operator()(const std::string &layer, Value x) const {
    const Value q = graph.splitHeads(projectQuery(layer, x), heads);
    const Value qNope = graph.slice(q, 0, nope);
    const Value qRope = graph.rope(graph.slice(q, nope, rotary), rope, pairing);
    const Value query = graph.concat({qNope, qRope});

    const Value compressed = graph.projection(layer + ".kv_a_proj_with_mqa", x, rank + rotary, hasBias);
    const Value latent = graph.norm(layer + ".kv_a_layernorm", graph.slice(compressed, 0, rank), kInnerEpsilon);
    const Value kRope = graph.rope(graph.slice(compressed, rank, rotary), rope, pairing);
    const Value kv =
        graph.splitHeads(graph.projection(layer + ".kv_b_proj", latent, heads * (nope + valueWidth)), heads);
    const Value row = graph.concat({graph.slice(kv, 0, nope), kRope, graph.slice(kv, nope, valueWidth)});

    const double scale = rope.scoreFactor / std::sqrt(nope + rotary);
    const Value attended = graph.attention(layer, query, row, nope + rotary, scale);
    return graph.projection(layer + ".o_proj", graph.joinHeads(attended), model::Tensor(x).width(), hasBias);
  }

private:
  /// The two inner norms do not follow `rms_norm_eps`.
  static constexpr double kInnerEpsilon = 1e-6;

  Value projectQuery(const std::string &layer, Value x) const {
    const int64_t width = heads * (nope + rotary);
    if (queryRank == 0)
      return graph.projection(layer + ".q_proj", x, width);
    const Value compressed = graph.projection(layer + ".q_a_proj", x, queryRank, hasBias);
    return graph.projection(layer + ".q_b_proj", graph.norm(layer + ".q_a_layernorm", compressed, kInnerEpsilon),
                            width);
  }

  GraphBuilder &graph;
  model::Pairing pairing;
  int64_t heads, rank, nope, rotary, valueWidth, queryRank = 0;
  bool hasBias;
  RopeSettings rope;
};

class MixtureOfExperts {
public:
  MixtureOfExperts(const Config &config, GraphBuilder &graph, const Defaults &defaults, int64_t experts)
      : graph(graph), experts(experts),
        chosen(config.integer("num_experts_per_tok", 1, std::min<int64_t>(experts, 32))),
        width(config.size("moe_intermediate_size")), shared(optionalSize(config, "n_shared_experts", 1024)),
        scale(config.positive("routed_scaling_factor", defaults.routedScale)) {
    const std::string method = config.text("topk_method", defaults.routing);
    if (method != "greedy" && method != "group_limited_greedy" && method != "noaux_tc")
      config.reject("topk_method", "mlac knows \"greedy\", \"group_limited_greedy\" and \"noaux_tc\"");
    isBiased = method == "noaux_tc";
    normalise = isBiased && config.flag("norm_topk_prob", true);
    if (const char *scoring = isBiased ? "sigmoid" : "softmax"; config.text("scoring_func", scoring) != scoring)
      config.reject("scoring_func", "the topk_method \"", method, "\" scores with \"", scoring, "\"");
    if (method != "greedy")
      readGroups(config, defaults);
  }

  Value operator()(const std::string &layer, Value x) const {
    const Value logits = graph.routerLogits(layer + ".gate", x, experts);
    const Value bias = isBiased ? graph.preciseVector(layer + ".gate.e_score_correction_bias", experts) : Value();
    const Value routing = graph.create<model::RouteOp>(model::RoutingType::get(graph.context(), chosen, experts, 0),
                                                       isBiased ? model::Scoring::Sigmoid : model::Scoring::Softmax,
                                                       logits, bias, graph.f32(scale).getValue(), normalise, groups,
                                                       keptGroups, isBiased && groups > 1 ? 2 : 1);
    const Value routed = graph.mlp(layer + ".experts.*", x, width, routing);
    if (shared == 0 && graph.checkpointHas(layer + ".shared_experts.down_proj.weight"))
      graph.warn(layer + " has shared experts in the checkpoint, which are left out, since n_shared_experts is 0");
    return shared == 0 ? routed : graph.add(routed, graph.mlp(layer + ".shared_experts", x, shared * width));
  }

private:
  void readGroups(const Config &config, const Defaults &defaults) {
    groups = config.integer("n_group", 1, 32, defaults.groups);
    if (experts % groups != 0)
      config.reject("n_group", "it must divide the ", experts, " routed experts");
    keptGroups = config.integer("topk_group", 1, groups, defaults.keptGroups);
    if (chosen > keptGroups * (experts / groups))
      config.reject("num_experts_per_tok", "the topk_group groups hold only ", keptGroups * (experts / groups),
                    " experts");
    if (keptGroups == groups)
      groups = keptGroups = 1;
    else if (isBiased && experts / groups < 2)
      config.reject("n_group", "noaux_tc ranks a group by its two best experts");
  }

  GraphBuilder &graph;
  int64_t experts, chosen, width, shared, groups = 1, keptGroups = 1;
  double scale;
  bool isBiased = false, normalise = false;
};

void buildDeepSeek(const Config &config, GraphBuilder &graph, const Defaults &defaults, model::Pairing pairing) {
  if (const std::string activation = config.text("hidden_act", "silu"); activation != "silu" && activation != "swish")
    config.reject("hidden_act", "mlac knows \"silu\"");
  if (config.flag("mlp_bias", false))
    config.reject("mlp_bias", "mlac's MLPs have no biases");
  const int64_t layers = config.integer("num_hidden_layers", 1, kMaxLayers);
  const int64_t vocabulary = config.size("vocab_size");
  const int64_t hidden = config.size("hidden_size");
  const double epsilon = config.number("rms_norm_eps", 1e-6);
  const int64_t experts = optionalSize(config, "n_routed_experts", 1024);
  const int64_t denseLayers = config.integer("first_k_dense_replace", 0, Config::kMaxSize, defaults.denseLayers);
  const int64_t expertPeriod = config.size("moe_layer_freq", 1);

  const LatentAttention attention(config, graph, pairing);
  std::optional<MixtureOfExperts> mixture;
  if (experts > 0 && denseLayers < layers)
    mixture.emplace(config, graph, defaults, experts);

  Value x = graph.embed("model.embed_tokens", vocabulary, hidden);
  for (int64_t index = 0; index < layers; ++index) {
    const std::string layer = concat("model.layers.", index);
    x = graph.add(x, attention(layer + ".self_attn", graph.norm(layer + ".input_layernorm", x, epsilon)));
    const Value normed = graph.norm(layer + ".post_attention_layernorm", x, epsilon);
    if (mixture && index >= denseLayers && index % expertPeriod == 0)
      x = graph.add(x, (*mixture)(layer + ".mlp", normed));
    else
      x = graph.add(x, graph.mlp(layer + ".mlp", normed, config.size("intermediate_size")));
  }
  graph.finish(x, epsilon, config.flag("tie_word_embeddings", false) ? "model.embed_tokens" : "lm_head", vocabulary);
}

} // namespace

void buildDeepSeekV2(const Config &config, GraphBuilder &graph) {
  buildDeepSeek(config, graph, kV2, model::Pairing::Adjacent);
}

void buildDeepSeekV3(const Config &config, GraphBuilder &graph) {
  buildDeepSeek(config, graph, kV3,
                config.flag("rope_interleave", true) ? model::Pairing::Adjacent : model::Pairing::Halves);
}

} // namespace mlac
