// How the CUDA kernels divide their work. Every choice here follows from shapes alone; tuning may overrule it.
#pragma once

#include "dialects/model/Linear.h"
#include "runtime/support/Units.h"

namespace mlac::cuda {

constexpr int64_t kWarp = 32, kWarpgroup = 4 * kWarp;

/// A chunk is what a warp takes at once: a strip of 16 channels, 64 deep.
constexpr int64_t kStripChannels = 16, kChunkDepth = 64;

/// The most groups that one chunk of a quantised weight can touch.
int64_t groupsPerChunk(model::Tensor weight);

/// Whether the linear runs on the kernel for one token, which keeps the whole input in shared memory.
bool usesMatvec(const model::Linear &linear, int64_t maxTokens);

/// Consumer cards give a block 99 KiB, and Hopper 227. Each kernel also has a few small tables.
constexpr int64_t kSharedBytes = 98 * kKiB, kHopperSharedBytes = 226 * kKiB;

struct MatvecTile {
  static constexpr int64_t kWarps = 16;
  int64_t depthWarps;  ///< warps that share a strip, each with a part of K
  int64_t runChunks;   ///< neighbouring chunks that a warp takes in one turn
  int64_t ringRuns;    ///< runs that a warp has in flight
  int64_t blockStrips; ///< the most strips that a block takes

  bool operator==(const MatvecTile &) const = default;
};
MatvecTile chooseMatvecTile(const model::Linear &linear);
/// The tile with at most `depthWarps`, and as long a ring as is useful and fits.
MatvecTile fitMatvecTile(const model::Linear &linear, int64_t depthWarps, int64_t sharedBytes);

struct MatmulTile {
  int64_t octets;       ///< tokens, in eights
  int64_t channelWarps; ///< warps side by side along N
  int64_t warpStrips;   ///< strips for each of them
  int64_t depthWarps;   ///< warps that share those strips, each with a part of K
  int64_t warpChunks;   ///< chunks of K for each warp in a stage
  int64_t stages = 0;

  int64_t rows() const { return 8 * octets; }
  int64_t channels() const { return channelWarps * warpStrips * kStripChannels; }
  bool operator==(const MatmulTile &) const = default;
};
/// The rows that one matrix can expect in a step of `maxRows`. `routing` is null but for experts.
int64_t rowsPerMatrix(model::RoutingType routing, int64_t maxRows);
MatmulTile chooseMatmulTile(model::Tensor weight, model::RoutingType routing, int64_t maxRows);
/// The tile with no more stages and depth warps than are useful and fit. Nothing where two stages do not fit.
std::optional<MatmulTile> fitMatmulTile(model::Tensor weight, MatmulTile tile);

struct HopperTile {
  int64_t rows;
  int64_t consumers;  ///< warpgroups that multiply
  int64_t groupBands; ///< bands of 64 channels for each of them
  int64_t stages = 0;

  int64_t channels() const { return 64 * consumers * groupBands; }
  bool operator==(const HopperTile &) const = default;
};
/// Nothing where the rows are too few for wgmma to pay.
std::optional<HopperTile> chooseHopperTile(model::Tensor weight, model::RoutingType routing, int64_t maxRows);
/// The tile with its stages. Nothing where three do not fit.
std::optional<HopperTile> fitHopperTile(model::Tensor weight, HopperTile tile);

struct AttentionShape {
  int64_t groupHeads; ///< query heads for each cached head
  int64_t keyWidth, valueOffset, valueWidth;
};

struct AttentionTile {
  int64_t rowWarps = 1;    ///< each takes 16 (token, head) rows
  int64_t columnWarps = 1; ///< share those rows, each with a part of the key and of the value
  int64_t keys = 16;       ///< cached rows in a stage
  int64_t stages = 2;
  int64_t blocksPerProcessor = 1; ///< that the splits of decoding sequences aim for
  bool usesWgmma = false;

  bool operator==(const AttentionTile &) const = default;
};
enum class AttentionUse : uint8_t { Prompts, Decodes, LoneDecode, ShortDecode };
/// A portable tile. Nothing where the rows are too wide for shared memory.
std::optional<AttentionTile> chooseAttentionTile(const AttentionShape &shape, AttentionUse use);
/// The tile with no more stages than fit. Nothing where two do not, or where its registers would not.
std::optional<AttentionTile> fitAttentionTile(const AttentionShape &shape, AttentionTile tile, int64_t sharedBytes);
/// For decoding sequences. Nothing where the wgmma kernel does not take the shape.
std::optional<AttentionTile> chooseHopperLatentTile(const AttentionShape &shape);
/// For prompts. 0 where the wgmma kernel does not take the shape.
int64_t chooseHopperAttentionStages(const AttentionShape &shape);

} // namespace mlac::cuda
