#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

using mlir::Value;

void readGroups(const Config &config, Mixture &mixture) {
  mixture.groups = config.integer("n_group", 1, 32, 1);
  if (mixture.experts % mixture.groups != 0)
    config.reject("n_group", "it must divide the ", mixture.experts, " routed experts");
  const int64_t groupSize = mixture.experts / mixture.groups;
  mixture.keptGroups = config.integer("topk_group", 1, mixture.groups, 1);
  if (mixture.chosen > mixture.keptGroups * groupSize)
    config.reject("num_experts_per_tok", "the topk_group groups hold only ", mixture.keptGroups * groupSize,
                  " experts");
  if (mixture.keptGroups == mixture.groups)
    mixture.groups = mixture.keptGroups = 1;
  else if (mixture.rankBias)
    mixture.groupTop = 2;
  if (groupSize < mixture.groupTop)
    config.reject("n_group", "noaux_tc ranks a group by its two best experts");
}

Mixture readDeepSeekMixture(const Config &config, int64_t experts, Normalising normalising) {
  Mixture mixture = readMixture(config, experts);
  mixture.shared = config.sizeOrNone("n_shared_experts", 1024);
  mixture.scale = config.positive("routed_scaling_factor", 1);
  const std::string method = config.text("topk_method", "greedy");
  if (method != "greedy" && method != "group_limited_greedy" && method != "noaux_tc")
    config.reject("topk_method", "mlac knows \"greedy\", \"group_limited_greedy\" and \"noaux_tc\"");
  if (method == "noaux_tc") {
    mixture.scoring = model::Scoring::Sigmoid;
    mixture.rankBias = ".gate.e_score_correction_bias";
  }
  if (normalising == Normalising::BeforeScaling) {
    mixture.normalise = config.flag("norm_topk_prob", true);
  } else if (config.flag("norm_topk_prob", false) && mixture.chosen > 1) { // V2's code leaves a lone expert its score
    mixture.normalise = true;
    mixture.scale = 1;
  }
  if (const std::string scoring = model::stringifyScoring(mixture.scoring).str();
      config.text("scoring_func", scoring) != scoring)
    config.reject("scoring_func", "the topk_method \"", method, "\" scores with \"", scoring, "\"");
  if (method != "greedy")
    readGroups(config, mixture);
  return mixture;
}

std::vector<bool> findSparseLayers(const Config &config) {
  std::vector<bool> isSparse(readLayerCount(config));
  if (config.has("mlp_layer_types")) {
    llvm::copy(readLayerTypes(config, "mlp_layer_types", {"dense", "sparse"}), isSparse.begin());
    return isSparse;
  }
  const int64_t period = config.size("moe_layer_freq", 1);
  for (int64_t index = config.integer("first_k_dense_replace", 0, Config::kMaxSize, 0); index < std::ssize(isSparse);
       ++index)
    isSparse[index] = index % period == 0;
  return isSparse;
}

} // namespace

Mixture readMixture(const Config &config, int64_t experts) {
  return {.experts = experts,
          .chosen = config.integer("num_experts_per_tok", 1, std::min(experts, model::RoutingType::kMaxSlots)),
          .expert = {config.size("moe_intermediate_size")}};
}

Block mixtureOfExperts(GraphBuilder &graph, const Mixture &mixture) {
  return [&graph, mixture](const std::string &layer, Value x) {
    const Value logits = graph.routerLogits(layer + ".gate", x, mixture.experts);
    const Value bias = mixture.rankBias ? graph.preciseTensor(layer + mixture.rankBias, {mixture.experts}) : Value();
    const Value table =
        mixture.table ? graph.preciseTensor(layer + mixture.table, {mixture.vocabulary, mixture.chosen}) : Value();
    const Value routing =
        graph.create<model::RouteOp>(model::RoutingType::get(graph.context(), mixture.chosen, mixture.experts, 0),
                                     mixture.scoring, logits, bias, table, graph.f32(mixture.scale).getValue(),
                                     mixture.normalise, mixture.groups, mixture.keptGroups, mixture.groupTop);
    const Value routed = graph.mlp(layer + ".experts.*", x, mixture.expert, routing);
    MlpShape shared = mixture.expert;
    shared.width *= mixture.shared;
    return shared.width == 0 ? routed : graph.add(routed, graph.mlp(layer + ".shared_experts", x, shared));
  };
}

BlockByLayer denseMlps(const Config &config, GraphBuilder &graph) {
  return [config, &graph](int64_t) -> Block {
    return [&graph, shape = MlpShape{config.size("intermediate_size"), config.flag("mlp_bias", false)}](
               const std::string &layer, Value x) { return graph.mlp(layer, x, shape); };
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
          mixture = mixtureOfExperts(graph, readDeepSeekMixture(config, experts, normalising))](int64_t index) {
    return index >= std::ssize(isSparse) || isSparse[index] ? mixture : dense(index); // a draft has experts
  };
}

} // namespace mlac
