// The parts that families are made of. Each reads its keys from the config, and refuses what it cannot build.
#pragma once

#include "frontends/blocks/GraphBuilder.h"

#include <functional>

namespace mlac {

/// A branch off the residual stream. `layer` is its module's name, and `input` has had its norm.
using Block = std::function<mlir::Value(const std::string &layer, mlir::Value input)>;
/// The block for a layer, by its number.
using BlockByLayer = std::function<Block(int64_t index)>;

/// In most families the two norms inside MLA have this, whatever `rms_norm_eps` says.
constexpr double kInnerEpsilon = 1e-6;
/// MLA, written expanded as the model defines it.
BlockByLayer latentAttention(const Config &config, GraphBuilder &graph, model::Pairing pairing,
                             double innerEpsilon = kInnerEpsilon);

struct AttentionBiases {
  bool inputs, output;
};
/// Grouped-query attention, with RoPE on the whole head. `windows` has each layer's sliding window, or 0 for none.
BlockByLayer groupedAttention(const Config &config, GraphBuilder &graph, AttentionBiases biases,
                              std::vector<int64_t> windows);
/// Whether `layer_types` gives each layer a sliding window.
std::vector<bool> readSlidingLayers(const Config &config);
/// The window of each layer: `sliding_window` where it `slides`, unless that is null, and otherwise 0.
std::vector<int64_t> readWindows(const Config &config, const std::vector<bool> &slides,
                                 std::optional<int64_t> fallback = {});

BlockByLayer denseMlps(const Config &config, GraphBuilder &graph);
/// What `norm_topk_prob` does to the weights of the chosen experts.
enum class Normalising : uint8_t {
  BeforeScaling,    ///< V3's way, and on by default
  InPlaceOfScaling, ///< V2's way, and off by default
};
/// Some dense layers, and then mixtures of routed and shared experts.
BlockByLayer expertMlps(const Config &config, GraphBuilder &graph, Normalising normalising);

struct DecoderScales {
  double embedding = 1, branches = 1, headInput = 1;
};
/// The embedding, `x += attention(norm(x)); x += mlp(norm(x))` for each layer, and the head.
void buildDecoder(const Config &config, GraphBuilder &graph, const BlockByLayer &attention, const BlockByLayer &mlps,
                  const DecoderScales &scales = {});

constexpr int64_t kMaxLayers = 1024;
inline int64_t readLayerCount(const Config &config) { return config.integer("num_hidden_layers", 1, kMaxLayers); }
inline int64_t readHeadCount(const Config &config) { return config.integer("num_attention_heads", 1, 1024); }

} // namespace mlac
