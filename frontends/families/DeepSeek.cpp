// DeepSeek V2 to V3.2, and the models that share their architecture. They differ in what a silent config means.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

namespace mlac {
namespace {

void buildV2(const Config &config, GraphBuilder &graph) {
  const BlockByLayer attention = latentAttention(config, graph, model::Pairing::Adjacent);
  buildDecoderAndDraft(config, graph, attention, expertMlps(config, graph, Normalising::InPlaceOfScaling));
}

void buildLikeV3(const Config &given, GraphBuilder &graph, double innerEpsilon, const SelectorByLayer &selectors = {}) {
  const Config config = given.withDefaults({{"topk_method", "noaux_tc"},
                                            {"first_k_dense_replace", 3},
                                            {"n_group", 8},
                                            {"topk_group", 4},
                                            {"routed_scaling_factor", 2.5}});
  const auto pairing = config.flag("rope_interleave", true) ? model::Pairing::Adjacent : model::Pairing::Halves;
  const BlockByLayer attention = latentAttention(config, graph, pairing, innerEpsilon, selectors);
  buildDecoderAndDraft(config, graph, attention, expertMlps(config, graph, Normalising::BeforeScaling));
}

void buildV3(const Config &config, GraphBuilder &graph) { buildLikeV3(config, graph, kInnerEpsilon); }

void buildSparse(const Config &config, GraphBuilder &graph) {
  buildLikeV3(config, graph, kInnerEpsilon, indexers(config.withDefaults({{"index_n_heads", 64}}), graph));
}

void buildGlm(const Config &given, GraphBuilder &graph, const SelectorByLayer &selectors = {}) {
  const Config config = given.withDefaults({{"rms_norm_eps", 1e-5}, {"n_group", 1}, {"topk_group", 1}});
  buildLikeV3(config, graph, config.number("rms_norm_eps"), selectors);
}

void buildGlmLite(const Config &config, GraphBuilder &graph) {
  buildGlm(config.withDefaults({{"first_k_dense_replace", 1}, {"routed_scaling_factor", 1.8}}), graph);
}

void buildGlmSparse(const Config &config, GraphBuilder &graph) {
  buildGlm(config, graph,
           indexers(config.withDefaults({{"index_n_heads", 32}, {"indexer_rope_interleave", true}}), graph));
}

const Family kFamilies[] = {{"deepseek_v2", buildV2},
                            {"deepseek_v3", buildV3},
                            {"deepseek_v32", buildSparse},
                            {"kimi_k2", buildV3},
                            {"kimi_k25", buildV3, "text_config"},
                            {"glm4_moe_lite", buildGlmLite},
                            {"glm_moe_dsa", buildGlmSparse}};

} // namespace
} // namespace mlac
