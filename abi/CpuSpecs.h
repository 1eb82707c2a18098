// The CPU's kernels for linears and attention. A block is a piece of work for one thread.
#pragma once

#include "abi/LinearSpecs.h"

namespace mlac::specs {

/// The CPU's tiled kernels take K in runs of 64 columns, or of 32 where the groups ask for that. NVFP4's ask for 16.
constexpr Int kLongRun = 64, kShortRun = 32, kShortestRun = 16;
/// A run of an input in bytes has three more words, which codegen/cpu/ByteProduct.cpp describes.
constexpr Int wordsOfByteRun(Int columns) { return columns / 4 + 3; }

/// A block takes a tile of rows and a few strips of 16 channels. Where a launch has blocks to spare, one with many rows
/// takes its neighbours' strips too.
struct CpuLinearSpec {
  static constexpr auto kName = "cpu_linear";
  Int depth = 1, channels = 1;
  Element element = Element::F32; ///< of the weights, or of their scales
  Int bits = 4, group = 0;        ///< of the codes. A group of 0 has none
  bool floatCodes = false;        ///< for 8 bits
  Microscaling microscaling = Microscaling::None;
  bool takesBytes = false; ///< its input comes from round_to_bytes
  bool mayRound = false;   ///< its FP8 or 16-bit weights and its input, to 16 bits
  Int runColumns = 0;      ///< 0 where it takes any shape, and no runs
  Int tileRows = 1, blockStrips = 1;
  Int fewRows = 1; ///< up to so many rows, a weight is decoded again for each
  Int streams = 1; ///< the places that it then reads from at once
  Int chains = 1;  ///< of sums, which do not wait for each other
  /// How many bytes ahead of its reading it asks for weights, into the first cache and the second. 0 is not at all.
  Int nearPrefetch = 0, farPrefetch = 0;
  RowSpace space = RowSpace::Tokens;
  Int slots = 0; ///< of each token, or 0 without experts
  Epilogue epilogue = {};
  RowLayout input = {}, output = {};
  Optional<RowLayout> residual = {};
  MLAC_FIELDS(depth, channels, element, bits, group, floatCodes, microscaling, takesBytes, mayRound, runColumns,
              tileRows, blockStrips, fewRows, streams, chains, nearPrefetch, farPrefetch, space, slots, epilogue, input,
              output, residual)

  template <template <class> class To> using Pointers = MatmulSpec::Pointers<To>;
  constexpr Pointers<Flag> unused() const {
    return {.order = slots == 0,
            .tiles = slots == 0,
            .inputScales = true,
            .bias = !epilogue.hasBias,
            .residual = !residual.exists};
  }
  constexpr Int channelTiles() const { return ceilDiv(channels, blockStrips * kStripChannels); }
};

/// A block takes a head of a row.
struct RoundToBytesSpec {
  static constexpr auto kName = "round_to_bytes";
  Int heads = 1, depth = 1;
  Int runColumns = kShortestRun;
  RowLayout input = {}, output = {};
  MLAC_FIELDS(heads, depth, runColumns, input, output)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<void> output = {};
    MLAC_FIELDS(input, output)
  };
};

/// Of both kernels for attention.
template <template <class> class To> struct CpuAttentionPointers {
  To<const void> query = {}, cache = {}, recent = {};
  To<const int> selection = {};
  To<const float> sinks = {};
  To<float> partials = {};
  To<void> output = {};
  MLAC_FIELDS(query, cache, recent, selection, sinks, partials, output)
};

constexpr CpuAttentionPointers<Flag> unusedWith(const KeyList &list, bool isSplit) {
  return {.recent = list.recent == 0, .selection = list.selected == 0, .sinks = !list.hasSinks, .partials = !isSplit};
}

/// A block takes a token, and a few heads that share each cached row that it reads. In a chunk of
/// `kTiledTokens` or more, the queries of a cached head are cut into tiles, and a block takes the tile that starts with
/// its own, or nothing.
struct CpuAttentionSpec {
  static constexpr auto kName = "cpu_attention";
  /// Fewer tokens would leave lanes empty, and threads without a tile.
  static constexpr Int kTiledTokens = 12;
  /// A tile's most queries are a multiple of this.
  static constexpr Int kTileStep = 32;
  AttentionShape shape = {};
  float scale = 1;
  Int blockHeads = 1;
  Int tileQueries = 0; ///< at most. With 0, no chunk is tiled
  Optional<KeyList> list = {};
  RowLayout query = {}, cache = {}, output = {};
  Optional<RowLayout> recent = {};
  MLAC_FIELDS(shape, scale, blockHeads, tileQueries, list, query, cache, output, recent)

  template <template <class> class To> using Pointers = CpuAttentionPointers<To>;
  constexpr Pointers<Flag> unused() const { return unusedWith(list, /*isSplit=*/false); }
  auto blocks(auto tokens) const { return tokens * (shape.heads / blockHeads); }
  /// The columns of a cached head that the keys and values cover.
  constexpr Int usedWidth() const { return greater(shape.keyWidth, shape.valueOffset + shape.valueWidth); }
};

/// Latent attention has a head in each lane. A step of few tokens shares out `kBlocks` among them, as splits of their
/// contexts, so that each thread has work.
struct LatentSplits {
  static constexpr Int kBlocks = 16, kLaneHeads = 16;
  Int heads = 1, valueWidth = 1;
  MLAC_FIELDS(heads, valueWidth)

  constexpr Int headRuns() const { return ceilDiv(heads, kLaneHeads); }
  /// Of a run of heads in one split: their sums, highest score and total weight.
  constexpr Int stateSize() const { return (valueWidth + 2) * kLaneHeads; }
  constexpr Int partialBytes() const { return 4 * kBlocks * headRuns() * stateSize(); }
};

/// A block takes a token with all its heads, which share one cached head. A window needs a list.
struct LatentAttentionSpec {
  static constexpr auto kName = "latent_attention";
  LatentSplits splits = {};
  Int keyWidth = 1, valueOffset = 0;
  Optional<RowCodes> codes = {};
  float scale = 1;
  Optional<KeyList> list = {};
  RowLayout query = {}, cache = {}, output = {};
  Optional<RowLayout> recent = {};
  MLAC_FIELDS(splits, keyWidth, valueOffset, codes, scale, list, query, cache, output, recent)

  template <template <class> class To> using Pointers = CpuAttentionPointers<To>;
  constexpr Pointers<Flag> unused() const { return unusedWith(list, /*isSplit=*/true); }
  static auto blocks(auto tokens) { return tokens + (LatentSplits::kBlocks - 1); }
};

/// A block takes a run of one token's heads.
struct LatentMergeSpec {
  static constexpr auto kName = "latent_merge";
  LatentSplits splits = {};
  Optional<KeyList> list = {};
  RowLayout output = {};
  MLAC_FIELDS(splits, list, output)

  template <template <class> class To> struct Pointers {
    To<const float> partials = {};
    To<void> output = {};
    MLAC_FIELDS(partials, output)
  };
};

} // namespace mlac::specs
