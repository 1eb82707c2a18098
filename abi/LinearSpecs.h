// The CUDA kernels for linears. codegen/cuda/kernels/linear/weights.cuh draws the strips, chunks and bands.
#pragma once

#include "abi/AttentionSpecs.h"
#include "abi/SelectionSpecs.h"

namespace mlac::specs {

/// A chunk is what a warp takes at once: a strip of 16 channels, 64 deep. A band is a warpgroup's four strips.
constexpr Int kStripChannels = 16, kChunkDepth = 64, kBandStrips = 4;
/// A token's inputs for one chunk.
constexpr Int kLineBytes = 2 * kChunkDepth;

/// An FP8 chunk is also a matrix of wgmma's with the 64-byte swizzle, where lane 4g + t has piece t of row g.
constexpr Int bytePieceOf(Int lane) { return lane ^ lane >> 3; }

MLAC_ENUM(WeightKind, Dense, Marlin, Fallback)
/// Makes 4-bit codes e2m1 floats, with a byte for each scale.
MLAC_ENUM(Microscaling, None, Mxfp4, Nvfp4)

/// A scale's bits as an f32 are `(byte + offset) << shift`. So MXFP4's byte is the exponent. NVFP4's has five bits of
/// exponent in place of e4m3's sign and four, which spares kernels the subnormals.
struct ScaleByte {
  Int shift, offset;
};
constexpr ScaleByte scaleByteOf(Microscaling kind) {
  return kind == Microscaling::Nvfp4 ? ScaleByte{20, (127 - 15) << 3} : ScaleByte{23, 0};
}
/// In NVFP4, a channel has an f32 factor for all of its scales. The factors come first, in the room of so many groups.
constexpr Int factorBytesOf(Microscaling kind) { return kind == Microscaling::Nvfp4 ? 4 : 0; }

struct WeightFormat {
  WeightKind kind = WeightKind::Dense;
  Int depth = 1, channels = 1;
  Element element = Element::BF16; ///< of the weights, or of their scales
  Int bits = 4, group = 1;         ///< dense weights have 16, and one group
  Microscaling microscaling = Microscaling::None;
  MLAC_FIELDS(kind, depth, channels, element, bits, group, microscaling)

  constexpr bool isFp4() const { return microscaling != Microscaling::None; }
  constexpr Int chunks() const { return ceilDiv(depth, kChunkDepth); }
  constexpr Int strips() const { return ceilDiv(channels, kStripChannels); }
  constexpr Int bands() const { return ceilDiv(strips(), kBandStrips); }
  constexpr Int groups() const { return ceilDiv(depth, group); }

  /// The most groups that a run of so many chunks can touch, where it starts at a multiple of its length.
  constexpr Int groupsIn(Int runChunks) const {
    const Int run = runChunks * kChunkDepth;
    if (group % run == 0 || groups() == 1)
      return 1;
    return run % group == 0 ? run / group : (run - 1) / group + 2;
  }
  constexpr Int chunkGroups() const { return groupsIn(1); }
  constexpr bool chunkIsOneGroup() const { return kind != WeightKind::Dense && !isFp4() && chunkGroups() == 1; }
  /// A strip's scales for one group, with their zero points in int4.
  constexpr Int groupBytes() const { return kind == WeightKind::Dense ? 0 : bits == 8 ? 64 : isFp4() ? 16 : 40; }
  constexpr Int codeBytes() const { return kStripChannels * kChunkDepth * bits / 8; }
  /// In shared memory.
  constexpr Int chunkBytes() const { return codeBytes() + groupBytes() * chunkGroups(); }
};

/// What follows the product, apart from a residual.
struct Epilogue {
  bool gated = false, hasBias = false;
  float limit = 0; ///< of the gate's operands. 0 is none
  MLAC_FIELDS(gated, hasBias, limit)
};

/// An RMS norm of the input, which the linear does itself.
struct InputNorm {
  float epsilon = 0;
  MLAC_FIELDS(epsilon)
};

/// A linear in f32 throughout.
struct RouterSpec {
  static constexpr auto kName = "router", kHeader = "linear/router.cuh";
  static constexpr Int kWarps = 8;
  RowSpace space = RowSpace::Tokens;
  Int depth = 1, channels = 1;
  Element element = Element::F32;
  Int lanes = 1;                        ///< neighbours along K that a thread loads at once
  Int warpTokens = 1, warpChannels = 1; ///< of the logits that a warp makes
  Int depthWarps = 1;                   ///< that share those, each with a part of K
  Optional<InputNorm> norm = {};
  RowLayout input = {}, output = {};
  MLAC_FIELDS(space, depth, channels, element, lanes, warpTokens, warpChannels, depthWarps, norm, input, output)

  template <template <class> class To> struct Pointers {
    To<const void> input = {}, weights = {};
    To<const float> norm = {};
    To<void> output = {};
    MLAC_FIELDS(input, weights, norm, output)
  };
  constexpr Pointers<Flag> unused() const { return {.norm = !norm.exists}; }
  static constexpr Int threads() { return kWarps * kWarpLanes; }
  constexpr Int blockChannels() const { return kWarps / depthWarps * warpChannels; }
  constexpr Int channelTiles() const { return ceilDiv(channels, blockChannels()); }
  auto blocks(auto rows) const { return rows.ceilDiv(warpTokens) * channelTiles(); }
};

/// The same on tensor cores, for a depth of whole turns and a fully aligned input.
struct MmaRouterSpec {
  static constexpr auto kName = "mma_router", kHeader = "linear/mma_router.cuh";
  static constexpr Int kWarps = 8, kTurnDepth = 32;
  RowSpace space = RowSpace::Tokens;
  Int depth = kTurnDepth, channels = 1;
  Element element = Element::F32;
  Int octets = 1;     ///< a block's channels, in eights
  Int depthWarps = 1; ///< that share 16 tokens, each with a part of K
  Optional<InputNorm> norm = {};
  RowLayout input = {}, output = {};
  MLAC_FIELDS(space, depth, channels, element, octets, depthWarps, norm, input, output)

  template <template <class> class To> using Pointers = RouterSpec::Pointers<To>;
  constexpr Pointers<Flag> unused() const { return {.norm = !norm.exists}; }
  static constexpr Int threads() { return kWarps * kWarpLanes; }
  constexpr Int blockTokens() const { return 16 * kWarps / depthWarps; }
  constexpr Int channelTiles() const { return ceilDiv(channels, 8 * octets); }
  auto blocks(auto rows) const { return rows.ceilDiv(blockTokens()) * channelTiles(); }
};

struct MatvecTile {
  static constexpr Int kWarps = 16;
  static constexpr Int kColumns = 8; ///< of the tensor cores' B operand
  /// Where turns are few, keeping track of them would take a third of the instructions.
  static constexpr Int kUnrolledTurns = 4;
  Int depthWarps = 1;  ///< warps that share a strip, each with a part of K
  Int runChunks = 1;   ///< neighbouring chunks that a warp takes in one turn
  Int ringRuns = 1;    ///< runs that a warp has in flight
  Int blockStrips = 1; ///< the most strips that a block takes
  Int tokens = 1;      ///< that a block takes: 1, 2 or 4, and with the run's chunks no more than `kColumns`
  MLAC_FIELDS(depthWarps, runChunks, ringRuns, blockStrips, tokens)
  bool operator==(const MatvecTile &) const = default;

  constexpr Int runs(const WeightFormat &weights) const { return ceilDiv(weights.chunks(), runChunks); }
  /// The runs that the busiest warp takes, where each output sums over so many slots.
  constexpr Int turns(const WeightFormat &weights, Int summedSlots) const {
    return ceilDiv(summedSlots * runs(weights), depthWarps) * ceilDiv(blockStrips, kWarps / depthWarps);
  }

  // Shared memory holds the ring, the input, the partial sums and where each strip lies.
  constexpr Int ringRunBytes(const WeightFormat &weights) const { return kWarps * runChunks * weights.chunkBytes(); }
  constexpr Int inputBytes(const WeightFormat &weights, Int summedSlots) const {
    return tokens * summedSlots * runs(weights) * runChunks * kLineBytes;
  }
  /// The merge of an attention's splits borrows their memory.
  constexpr Int partialBytes(bool merges) const {
    return greater(merges ? kWarps * kWarpLanes * kMergeBytesPerThread : 0,
                   tokens * blockStrips * depthWarps * kStripChannels * 4);
  }
  constexpr Int sourceBytes(Int summedSlots) const { return 16 * blockStrips * summedSlots; }
};

/// A linear whose blocks each take one token, or all of a few. A set is a matrix with an input of its own. Experts
/// either share the input and spread along N, or sum into one output, or are sets.
struct MatvecSpec {
  static constexpr auto kName = "matvec", kHeader = "linear/matvec.cuh";
  static constexpr Int kMostTokens = 4;
  static constexpr bool readsOnce = true; // NOLINT(readability-identifier-naming): a field of TiledProduct
  WeightFormat weights = {};
  MatvecTile tile = {};
  RowSpace space = RowSpace::Tokens;
  Int sets = 1, spreadSlots = 1, summedSlots = 1;
  bool combined = false;     ///< each slot counts by its routing weight
  bool takesSeveral = false; ///< tokens, each with blocks of its own
  Optional<RoutingRule> rule = {};
  bool routingSettled = false;      ///< the router has ended before this kernel can start
  Optional<EvenSplits> splits = {}; ///< of an attention, which are merged to give the input
  Optional<InputNorm> norm = {};
  Epilogue epilogue = {};
  Optional<RowLayout> input = {}, logits = {}, residual = {};
  RowLayout output = {};
  MLAC_FIELDS(weights, tile, space, sets, spreadSlots, summedSlots, combined, takesSeveral, rule, routingSettled,
              splits, norm, epilogue, input, logits, residual, output)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<const float> partials = {}, logSums = {};
    To<const void> weights = {};
    To<const float> norm = {};
    To<const void> logits = {};
    To<const float> rankBias = {}, table = {}, bias = {};
    To<const void> residual = {};
    To<void> output = {};
    MLAC_FIELDS(input, partials, logSums, weights, norm, logits, rankBias, table, bias, residual, output)
  };
  constexpr Pointers<Flag> unused() const {
    return {.input = splits.exists,
            .partials = !splits.exists,
            .logSums = !splits.exists,
            .norm = !norm.exists,
            .logits = !rule.exists,
            .rankBias = !rule.hasBias,
            .table = rule.tableRows == 0,
            .bias = !epilogue.hasBias,
            .residual = !residual.exists};
  }
  static constexpr Int threads() { return MatvecTile::kWarps * kWarpLanes; }
  /// It leaves half the registers to another block.
  static constexpr Int blocksPerSm() { return 2; }
  constexpr Int channels() const { return weights.channels; }
  /// Those of one set.
  constexpr Int strips() const { return spreadSlots * weights.strips(); }
};

struct MatmulTile {
  Int octets = 1;       ///< tokens, in eights
  Int channelWarps = 1; ///< warps side by side along N
  Int warpStrips = 1;   ///< strips for each of them
  Int depthWarps = 1;   ///< warps that share those strips, each with a part of K
  Int warpChunks = 1;   ///< chunks of K for each warp in a stage
  Int stages = 2;
  MLAC_FIELDS(octets, channelWarps, warpStrips, depthWarps, warpChunks, stages)
  bool operator==(const MatmulTile &) const = default;

  constexpr Int threads() const { return channelWarps * depthWarps * kWarpLanes; }
  constexpr Int rows() const { return 8 * octets; }
  constexpr Int strips() const { return channelWarps * warpStrips; }
  constexpr Int stageChunks() const { return depthWarps * warpChunks; }
  constexpr Int stageBytes(const WeightFormat &weights) const {
    return stageChunks() * (strips() * weights.chunkBytes() + rows() * kLineBytes);
  }
  /// They take the stages' place at the end.
  constexpr Int partialBytes() const {
    return depthWarps == 1 ? 0 : 4 * depthWarps * rows() * strips() * kStripChannels;
  }
};

struct HopperTile {
  /// Up to these many tokens, each warp multiplies by itself, without wgmma.
  static constexpr Int kFewTokens = 16;
  Int tokens = 8;
  Int consumers = 1;  ///< warpgroups that multiply, beside one that fetches
  Int groupBands = 1; ///< for each of them
  Int splits = 1;     ///< of K, each for another block. Their sums are the heads of an f32 output, for sum_splits
  Int stageChunks = 1, stages = 3;
  bool narrows = false; ///< a tile that is not full multiplies only the quarters that it has tokens in
  Int blocksPerSm = 1;  ///< more only with few tokens
  Int earlyStages = 1;  ///< whose weights are fetched while the kernel before still runs
  MLAC_FIELDS(tokens, consumers, groupBands, splits, stageChunks, stages, narrows, blocksPerSm, earlyStages)
  bool operator==(const HopperTile &) const = default;

  constexpr Int threads() const { return (consumers + 1) * kGroupThreads; }
  constexpr Int rows() const { return tokens; }
  constexpr Int narrowest() const { return !narrows ? tokens : tokens <= kFewTokens ? 8 : greater(tokens / 4, 16); }
  constexpr Int strips() const { return consumers * groupBands * kBandStrips; }
  /// Whether the groups' scales go to the sums, which then take twice the registers, and not to the weights.
  constexpr bool scalesSums(const WeightFormat &weights) const {
    return weights.chunkIsOneGroup() && tokens * groupBands <= (consumers < 4 || weights.bits == 4 ? 64 : 32);
  }
  constexpr Int stageBytes(const WeightFormat &weights, bool takesBytes) const {
    const Int stripBytes = stageChunks * weights.codeBytes() + weights.groupsIn(stageChunks) * weights.groupBytes();
    return padTo(strips() * stripBytes + stageChunks * rows() * (takesBytes ? kChunkDepth : kLineBytes), 1024);
  }
};

/// A linear for many tokens: plain, with a matrix for each head, or grouped by expert.
template <class Tile> struct TiledProduct {
  WeightFormat weights = {};
  Tile tile = {};
  RowSpace space = RowSpace::Tokens;
  Int matrices = 1;
  Int slots = 0; ///< of each token, or 0 without experts
  Epilogue epilogue = {};
  RowLayout input = {}, output = {};
  Optional<RowLayout> residual = {};
  bool tilesSettled = false; ///< the sort has ended before this kernel can start
  bool takesBytes = false;   ///< the input is what round_rows writes, and an element of its layout is two codes
  bool readsOnce = false;    ///< the weights, which need not stay in the L2 cache
  MLAC_FIELDS(weights, tile, space, matrices, slots, epilogue, input, output, residual, tilesSettled, takesBytes,
              readsOnce)

  static constexpr bool kUsesWgmma = requires(Tile each) { each.consumers; };
  static constexpr auto kName = kUsesWgmma ? "hopper_matmul" : "matmul";
  static constexpr auto kHeader = kUsesWgmma ? "linear/hopper_matmul.cuh" : "linear/matmul.cuh";

  template <template <class> class To> struct Pointers {
    To<const void> input = {}, weights = {};
    To<const int> order = {};
    To<const ExpertTile> tiles = {};
    To<const float> inputScales = {}, bias = {};
    To<const void> residual = {};
    To<void> output = {};
    MLAC_FIELDS(input, weights, order, tiles, inputScales, bias, residual, output)
  };
  constexpr Pointers<Flag> unused() const {
    return {.order = slots == 0,
            .tiles = slots == 0,
            .inputScales = !takesBytes,
            .bias = !epilogue.hasBias,
            .residual = !residual.exists};
  }
  constexpr Int threads() const { return tile.threads(); }
  constexpr Int blocksPerSm() const
    requires kUsesWgmma
  {
    return tile.blocksPerSm;
  }
  constexpr Int channels() const { return weights.channels; }
  constexpr Int channelTiles() const { return ceilDiv(weights.strips(), tile.strips()); }
};
using MatmulSpec = TiledProduct<MatmulTile>;
using HopperMatmulSpec = TiledProduct<HopperTile>;

/// Rounds each head of each row to e4m3 codes with one scale, for a product that takes bytes.
struct RoundRowsSpec {
  static constexpr auto kName = "round_rows", kHeader = "linear/round_rows.cuh";
  /// The depths that the tensor cores sum at a time, and the entries that a thread rounds at a time.
  static constexpr Int kDepthMultiple = 2 * kChunkDepth, kPiece = 16;
  /// A block keeps the head in its registers.
  static constexpr Int kMaxWidth = 65536;
  RowSpace space = RowSpace::Tokens;
  Int heads = 1, width = kDepthMultiple;
  RowLayout input = {};
  MLAC_FIELDS(space, heads, width, input)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<void> codes = {};
    To<float> scales = {};
    MLAC_FIELDS(input, codes, scales)
  };
  /// A block takes a head of a row.
  constexpr Int threads() const { return lesser(padTo(width / kPiece, kWarpLanes), 512); }
};

/// Adds up the splits of K, and does what their linear would have done with the sums.
struct SumSplitsSpec {
  static constexpr auto kName = "sum_splits", kHeader = "linear/sum_splits.cuh";
  RowSpace space = RowSpace::Tokens;
  Int width = 4, splits = 1; ///< of the input. The first is a multiple of 4
  Epilogue epilogue = {};
  RowLayout input = {}, output = {};
  Optional<RowLayout> residual = {};
  MLAC_FIELDS(space, width, splits, epilogue, input, output, residual)

  template <template <class> class To> struct Pointers {
    To<const void> input = {};
    To<const float> bias = {};
    To<const void> residual = {};
    To<void> output = {};
    MLAC_FIELDS(input, bias, residual, output)
  };
  constexpr Pointers<Flag> unused() const { return {.bias = !epilogue.hasBias, .residual = !residual.exists}; }
  static constexpr Int threads() { return 256; }
  constexpr Int channels() const { return width; }
  constexpr Int quads() const { return width / 4; }
  auto blocks(auto rows) const { return (rows * quads()).ceilDiv(threads()); }
};

} // namespace mlac::specs
