// The kernels that choose: each token's experts, and each row's next token. Both targets have them.
#pragma once

#include "abi/HandOver.h"
#include "abi/Spec.h"

namespace mlac::specs {

MLAC_ENUM(ExpertScore, Softmax, Sigmoid, SqrtSoftplus)

/// The attributes of model.route.
struct RoutingRule {
  Int experts = 1, chosen = 1, shared = 0;
  Int groups = 1, keptGroups = 1, groupTop = 1;
  ExpertScore score = ExpertScore::Softmax;
  bool hasBias = false, normalise = false;
  Int tableRows = 0; ///< 0 where the experts are ranked
  float scale = 1;
  MLAC_FIELDS(experts, chosen, shared, groups, keptGroups, groupTop, score, hasBias, normalise, tableRows, scale)

  /// The shared experts come first.
  constexpr Int slots() const { return shared + chosen; }
};

/// On a GPU, a warp takes a token.
struct RouteSpec {
  static constexpr auto kName = "route", kHeader = "selection/route.cuh";
  static constexpr Int kWarps = 4;
  RoutingRule rule = {};
  RowLayout logits = {};
  MLAC_FIELDS(rule, logits)

  template <template <class> class To> struct Pointers {
    To<const void> logits = {};
    To<const float> rankBias = {}, table = {};
    To<int> slotExperts = {};
    To<float> slotWeights = {};
    MLAC_FIELDS(logits, rankBias, table, slotExperts, slotWeights)
  };
  constexpr Pointers<Flag> unused() const { return {.rankBias = !rule.hasBias, .table = rule.tableRows == 0}; }
  static constexpr Int threads() { return kWarps * kWarpLanes; }
  static auto blocks(auto tokens) { return tokens.ceilDiv(kWarps); }
};

/// Where the experts are offloaded, a GPU makes tiles only for those that it holds, and names them by their places. The
/// host makes tiles for the others.
struct Pooling {
  bool streams = false; ///< the GPU has the others too, each at the place of its own number
  MLAC_FIELDS(streams)
};

/// Sorts the (token, slot) pairs by expert, and cuts them into tiles that each have one expert. The CPU has one block.
struct SortSpec {
  static constexpr auto kName = "sort", kHeader = "selection/sort.cuh";
  static constexpr Int kBlockPairs = 1024;
  Int experts = 1, shared = 0, slots = 1, tileRows = 1;
  Optional<Pooling> pool = {};
  /// On a GPU, it works out the routes of few tokens itself.
  Optional<RoutingRule> rule = {};
  Optional<RowLayout> logits = {};
  MLAC_FIELDS(experts, shared, slots, tileRows, pool, rule, logits)

  template <template <class> class To> struct Pointers {
    To<const int> slotExperts = {}, places = {};
    To<const void> logits = {};
    To<const float> rankBias = {}, table = {};
    To<int> chosenExperts = {};
    To<float> slotWeights = {};
    To<int> order = {};
    To<ExpertTile> tiles = {};
    MLAC_FIELDS(slotExperts, places, logits, rankBias, table, chosenExperts, slotWeights, order, tiles)
  };
  constexpr Pointers<Flag> unused() const {
    return {.slotExperts = rule.exists,
            .places = !pool.exists,
            .logits = !rule.exists,
            .rankBias = !rule.hasBias,
            .table = rule.tableRows == 0,
            .chosenExperts = !rule.exists,
            .slotWeights = !rule.exists};
  }
  static constexpr Int threads() { return 1024; }
  constexpr Int matrices() const { return experts + shared; }
};

/// A block takes a row.
struct SampleSpec {
  static constexpr auto kName = "sample", kHeader = "selection/sample.cuh";
  Int width = 1;
  RowLayout input = {};
  MLAC_FIELDS(width, input)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<int> output = {};
    MLAC_FIELDS(input, output)
  };
  /// One warp reduces the warps' results.
  static constexpr Int threads() { return kWarpLanes * kWarpLanes; }
};

} // namespace mlac::specs
