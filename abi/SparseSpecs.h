// What sparse attention adds: compressed rows, and the choice among rows. Both targets have these kernels.
#pragma once

#include "abi/Spec.h"

namespace mlac::specs {

/// model.compress. A block takes a token, and on a GPU a thread takes a pair of channels.
struct CompressSpec {
  static constexpr auto kName = "compress", kHeader = "sparse/compress.cuh";
  static constexpr Int kMaxWidth = 2048;
  Int width = 2, turnedPairs = 0;
  Int blockTokens = 1, parts = 1;
  float epsilon = 0;
  RowLayout pending = {}, output = {};
  MLAC_FIELDS(width, turnedPairs, blockTokens, parts, epsilon, pending, output)

  template <template <class> class To> struct Pointers {
    To<const void> pending = {};
    To<const float> offsets = {}, norm = {}, frequencies = {};
    To<void> output = {};
    MLAC_FIELDS(pending, offsets, norm, frequencies, output)
  };
  constexpr Int threads() const { return padTo(width / 2, kWarpLanes); }
};

/// How model.select finds each token's best rows in bounded memory.
///
/// A worker, which is a warp or a CPU's thread, scores a token's rows in order. It lists each that beats the worst of
/// the best so far, and when its list is full it keeps only the best. Where tokens are fewer than workers, each token's
/// rows are cut into splits, whose lists lie end to end, and a second kernel takes the best of them all:
///
///     lists    | split 0 | split 1 | split 2 |        | split 0 | split 1 | split 2 |        |
///              |<------ token 0: 3 x capacity ------->|<-------------- token 1 ------------->|
///
/// The result is the slots of the chosen rows in their order, whatever the splits were.
struct Ranking {
  Int kept = 1, tokensPerRow = 1;
  Int group = 0; ///< of the cache
  Int workersPerProcessor = 1, maxWorkers = 1;
  bool takesPrompts = false; ///< the prompt chunks' tokens, and otherwise the decodes'
  MLAC_FIELDS(kept, tokensPerRow, group, workersPerProcessor, maxWorkers, takesPrompts)

  /// The rows that a worker scores at a time.
  static constexpr Int kTileRows = 16;
  /// With wgmma a worker offers 64 rows at once.
  constexpr Int capacity() const { return padTo(kept + greater(kept + kTileRows, 64), kTileRows); }
  /// Of the scores, and again of the slots.
  constexpr Int listBytes() const { return 4 * maxWorkers * capacity(); }
};

struct IndexScoresSpec {
  static constexpr auto kName = "index_scores", kHeader = "sparse/index_scores.cuh";
  /// On a GPU, a warp keeps a token's whole query in its registers.
  static constexpr Int kWarps = 8, kMaxHeads = 64, kMaxWidth = 128;
  Ranking ranking = {};
  Int heads = 1, width = 1;
  bool usesWgmma = false; ///< a block's workers then share their keys, which a further warpgroup fetches
  RowLayout query = {}, headWeights = {}, keys = {};
  MLAC_FIELDS(ranking, heads, width, usesWgmma, query, headWeights, keys)

  template <template <class> class To> struct Pointers {
    To<const void> query = {}, headWeights = {}, keys = {};
    To<unsigned> listedScores = {};
    To<int> listedSlots = {}, selection = {};
    MLAC_FIELDS(query, headWeights, keys, listedScores, listedSlots, selection)
  };
  constexpr Int threads() const { return kWarps * kWarpLanes + (usesWgmma ? kGroupThreads : 0); }
  constexpr bool suitsWgmma() const { return width % 64 == 0; }
};

/// A block takes a token that was split.
struct IndexMergeSpec {
  static constexpr auto kName = "index_merge", kHeader = "sparse/ranking.cuh";
  Ranking ranking = {};
  MLAC_FIELDS(ranking)

  template <template <class> class To> struct Pointers {
    To<unsigned> listedScores = {};
    To<int> listedSlots = {}, selection = {};
    MLAC_FIELDS(listedScores, listedSlots, selection)
  };
  static constexpr Int threads() { return kWarpLanes * kWarpLanes; }
};

} // namespace mlac::specs
