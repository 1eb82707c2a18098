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
/// Chooses the keys of the attention `layer`, from its input and its compressed query.
using Selector = std::function<mlir::Value(const std::string &layer, mlir::Value input, mlir::Value queryLatent)>;
/// Layers must ask for theirs in order.
using SelectorByLayer = std::function<Selector(int64_t index)>;
/// MLA, written expanded as the model defines it. With `selectors` it is sparse.
BlockByLayer latentAttention(const Config &config, GraphBuilder &graph, model::Pairing pairing,
                             double innerEpsilon = kInnerEpsilon, SelectorByLayer selectors = {});
/// V3.2's. A layer without one takes the choice of the latest that has.
SelectorByLayer indexers(const Config &config, GraphBuilder &graph);

struct Compression {
  int64_t ratio = 0;      ///< the tokens in a block. With 0, a layer has only its window
  int64_t poolBlocks = 1; ///< that make one row
  bool isIndexed = false;
};
/// V4's: a window, and rows that each pool a block of tokens, of which an indexer may choose.
BlockByLayer compressedAttention(const Config &config, GraphBuilder &graph, std::vector<Compression> layers);

struct GroupedOptions {
  bool inputBiases = false, outputBias = false;
  bool normsHeads = false; ///< of the queries and the keys, before RoPE
};
/// Grouped-query attention, with RoPE on the whole head. `windows` has each layer's sliding window, or 0 for none.
BlockByLayer groupedAttention(const Config &config, GraphBuilder &graph, GroupedOptions options,
                              std::vector<int64_t> windows);
/// Whether `layer_types` gives each layer a sliding window.
std::vector<bool> readSlidingLayers(const Config &config);
/// The same by Qwen's keys.
std::vector<bool> readQwenSlidingLayers(const Config &config);
/// The window of each layer: `sliding_window` where it `slides`, unless that is null, and otherwise 0.
std::vector<int64_t> readWindows(const Config &config, const std::vector<bool> &slides,
                                 std::optional<int64_t> fallback = {});

BlockByLayer denseMlps(const Config &config, GraphBuilder &graph);

struct Mixture {
  int64_t experts = 1, chosen = 1, shared = 0;
  MlpShape expert = {};
  model::Scoring scoring = model::Scoring::Softmax;
  const char *rankBias = nullptr; ///< the end of its name
  const char *table = nullptr;    ///< the same, where the token's id decides
  int64_t vocabulary = 0;         ///< of that table
  int64_t groups = 1, keptGroups = 1, groupTop = 1;
  bool normalise = false;
  double scale = 1;
};
/// Reads `num_experts_per_tok` and `moe_intermediate_size`.
Mixture readMixture(const Config &config, int64_t experts);
/// Routed and shared experts.
Block mixtureOfExperts(GraphBuilder &graph, const Mixture &mixture);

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
/// The same, and the draft layer (multi-token prediction) that the config counts. Both blocks must serve its number,
/// which follows the model's last.
void buildDecoderAndDraft(const Config &config, GraphBuilder &graph, const BlockByLayer &attention,
                          const BlockByLayer &mlps);

/// Which layers of the config have the head and the embedding, given its `tie_word_embeddings`.
struct Tables {
  std::string embedding, head;
};
Tables readTables(const Config &config, GraphBuilder &graph, Tables names);
/// Refuses any but SiLU.
void checkActivation(const Config &config);

/// A residual of several streams, which each branch reads and writes through weights that depend on the token.
class HyperConnections {
public:
  HyperConnections(const Config &config, GraphBuilder &graph);

  mlir::Value start(mlir::Value embedding) const;
  /// `stem` is how the names of the connection's tensors start, such as "layers.0.hc_attn".
  mlir::Value around(const std::string &stem, mlir::Value streams,
                     llvm::function_ref<mlir::Value(mlir::Value input)> branch) const;
  mlir::Value finish(const std::string &stem, mlir::Value streams) const;

private:
  struct Weights {
    mlir::Value logits, scale, base;
  };
  Weights weigh(const std::string &stem, mlir::Value streams, int64_t logits, int64_t scales) const;
  mlir::Value join(mlir::Value streams, const Weights &weights) const;

  GraphBuilder &graph;
  int64_t count, iterations;
  double epsilon, normEpsilon;
};

constexpr int64_t kMaxLayers = 1024;
inline int64_t readLayerCount(const Config &config) { return config.integer("num_hidden_layers", 1, kMaxLayers); }
/// For each layer, which of the `known` types the list under `key` gives it.
std::vector<size_t> readLayerTypes(const Config &config, const char *key, llvm::ArrayRef<llvm::StringRef> known);
/// `qk_rope_head_dim`.
int64_t readRotaryWidth(const Config &config);
inline int64_t readHeadCount(const Config &config) { return config.integer("num_attention_heads", 1, 1024); }

} // namespace mlac
