#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

using mlir::Value;

class MixtureOfExperts {
public:
  MixtureOfExperts(const Config &config, GraphBuilder &graph, int64_t experts, Normalising normalising)
      : graph(graph), experts(experts),
        chosen(config.integer("num_experts_per_tok", 1, std::min<int64_t>(experts, 32))),
        width(config.size("moe_intermediate_size")), shared(config.sizeOrNone("n_shared_experts", 1024)),
        scale(config.positive("routed_scaling_factor", 1)) {
    const std::string method = config.text("topk_method", "greedy");
    if (method != "greedy" && method != "group_limited_greedy" && method != "noaux_tc")
      config.reject("topk_method", "mlac knows \"greedy\", \"group_limited_greedy\" and \"noaux_tc\"");
    isBiased = method == "noaux_tc";
    if (normalising == Normalising::BeforeScaling) {
      normalise = config.flag("norm_topk_prob", true);
    } else if (config.flag("norm_topk_prob", false) && chosen > 1) { // V2's own code leaves a lone expert its score
      normalise = true;
      scale = 1;
    }
    if (const char *scoring = isBiased ? "sigmoid" : "softmax"; config.text("scoring_func", scoring) != scoring)
      config.reject("scoring_func", "the topk_method \"", method, "\" scores with \"", scoring, "\"");
    if (method != "greedy")
      readGroups(config);
  }

  Value operator()(const std::string &layer, Value x) const {
    const Value logits = graph.routerLogits(layer + ".gate", x, experts);
    const Value bias = isBiased ? graph.preciseVector(layer + ".gate.e_score_correction_bias", experts) : Value();
    const Value routing = graph.create<model::RouteOp>(model::RoutingType::get(graph.context(), chosen, experts, 0),
                                                       isBiased ? model::Scoring::Sigmoid : model::Scoring::Softmax,
                                                       logits, bias, graph.f32(scale).getValue(), normalise, groups,
                                                       keptGroups, isBiased && groups > 1 ? 2 : 1);
    const Value routed = graph.mlp(layer + ".experts.*", x, width, routing);
    return shared == 0 ? routed : graph.add(routed, graph.mlp(layer + ".shared_experts", x, shared * width));
  }

private:
  void readGroups(const Config &config) {
    groups = config.integer("n_group", 1, 32, 1);
    if (experts % groups != 0)
      config.reject("n_group", "it must divide the ", experts, " routed experts");
    keptGroups = config.integer("topk_group", 1, groups, 1);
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

std::vector<bool> findSparseLayers(const Config &config) {
  std::vector<bool> isSparse(readLayerCount(config));
  if (config.has("mlp_layer_types")) {
    const std::vector<std::string> types = config.texts("mlp_layer_types");
    const auto isKnown = [](const std::string &type) { return type == "dense" || type == "sparse"; };
    if (types.size() < isSparse.size() || !llvm::all_of(types, isKnown))
      config.reject("mlp_layer_types", "it must say \"dense\" or \"sparse\" for each layer");
    for (size_t index = 0; index < isSparse.size(); ++index)
      isSparse[index] = types[index] == "sparse";
    return isSparse;
  }
  const int64_t period = config.size("moe_layer_freq", 1);
  for (int64_t index = config.integer("first_k_dense_replace", 0, Config::kMaxSize, 0); index < std::ssize(isSparse);
       ++index)
    isSparse[index] = index % period == 0;
  return isSparse;
}

} // namespace

BlockByLayer denseMlps(const Config &config, GraphBuilder &graph) {
  return [config, &graph](int64_t) -> Block {
    return [&graph, width = config.size("intermediate_size"), hasBias = config.flag("mlp_bias", false)](
               const std::string &layer, Value x) { return graph.mlp(layer, x, width, {}, hasBias); };
  };
}

BlockByLayer expertMlps(const Config &config, GraphBuilder &graph, Normalising normalising) {
  if (config.flag("mlp_bias", false))
    config.reject("mlp_bias", "mlac's experts have no biases");
  const int64_t experts = config.sizeOrNone("n_routed_experts", model::RoutingType::kMaxExperts);
  const std::vector<bool> isSparse = findSparseLayers(config);
  if (experts == 0 || !llvm::is_contained(isSparse, true))
    return denseMlps(config, graph);
  return [isSparse, dense = denseMlps(config, graph),
          mixture = Block(MixtureOfExperts(config, graph, experts, normalising))](int64_t index) {
    return isSparse[index] ? mixture : dense(index);
  };
}

} // namespace mlac
