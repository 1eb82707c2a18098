// MiniCPM3: latent attention without experts, and three scales that let a small model's settings serve a wide one.
#include "frontends/Family.h"
#include "frontends/blocks/Blocks.h"

#include <cmath>

namespace mlac {
namespace {

void build(const Config &given, GraphBuilder &graph) {
  const int64_t hidden = given.size("hidden_size");
  const Config config = given.withDefaults(
      {{"v_head_dim", hidden / readHeadCount(given)}, {"rms_norm_eps", 1e-5}, {"tie_word_embeddings", true}});
  // Null switches a scale off, and a key that is left out takes the released model's.
  DecoderScales scales = {.embedding = config.positive("scale_emb", 12)};
  if (!config.is("scale_depth", nullptr))
    scales.branches = config.positive("scale_depth", 1.4) / std::sqrt(readLayerCount(config));
  if (!config.is("dim_model_base", nullptr))
    scales.headInput = config.positive("dim_model_base", 256) / static_cast<double>(hidden);
  buildDecoder(config, graph, latentAttention(config, graph, model::Pairing::Halves), denseMlps(config, graph), scales);
}

const Family kMiniCpm3("minicpm3", build);

} // namespace
} // namespace mlac
