// How the CUDA kernels divide their work. Every choice follows from shapes alone.
#pragma once

#include "dialects/model/Linear.h"

namespace mlac::cuda {

constexpr int64_t kWarp = 32, kWarpgroup = 4 * kWarp;

/// A chunk is what a warp takes at once: a strip of 16 channels, 64 deep.
constexpr int64_t kStripChannels = 16, kChunkDepth = 64;

/// The most groups that one chunk of a quantised weight can touch.
int64_t groupsPerChunk(model::Tensor weight);

/// Whether the linear runs on the kernel for one token, which keeps the whole input in shared memory.
bool usesMatvec(const model::Linear &linear, int64_t maxTokens);

struct MatvecTile {
  static constexpr int64_t kWarps = 16;
  int64_t depthWarps;  ///< warps that share a strip, each with a part of K
  int64_t runChunks;   ///< neighbouring chunks that a warp takes in one turn
  int64_t ringRuns;    ///< runs that a warp has in flight
  int64_t blockStrips; ///< the most strips that a block takes
};
MatvecTile chooseMatvecTile(const model::Linear &linear);

struct MatmulTile {
  int64_t octets;       ///< tokens, in eights
  int64_t channelWarps; ///< warps side by side along N
  int64_t warpStrips;   ///< strips for each of them
  int64_t depthWarps;   ///< warps that share those strips, each with a part of K
  int64_t warpChunks;   ///< chunks of K for each warp in a stage
  int64_t stages = 0;

  int64_t rows() const { return 8 * octets; }
  int64_t channels() const { return channelWarps * warpStrips * kStripChannels; }
};
/// `maxRows` bounds the step's rows. `routing` is null but for experts.
MatmulTile chooseMatmulTile(model::Tensor weight, model::RoutingType routing, int64_t maxRows);

struct HopperTile {
  int64_t rows;
  int64_t consumers;  ///< warpgroups that multiply
  int64_t groupBands; ///< bands of 64 channels for each of them
  int64_t stages = 0;

  int64_t channels() const { return 64 * consumers * groupBands; }
};
/// Nothing where the rows are too few for wgmma to pay.
std::optional<HopperTile> chooseHopperTile(model::Tensor weight, model::RoutingType routing, int64_t maxRows);

struct AttentionShape {
  int64_t groupHeads; ///< query heads for each cached head
  int64_t keyWidth, valueOffset, valueWidth;
};

struct AttentionTile {
  int64_t rowWarps = 1;    ///< each takes 16 (token, head) rows
  int64_t columnWarps = 1; ///< share those rows, each with a part of the key and of the value
  int64_t keys = 16;       ///< cached rows in a stage
  int64_t stages = 2;
};
enum class AttentionUse : uint8_t { Prompts, Decode, ShortDecode };
/// Nothing where the rows are too wide for shared memory.
std::optional<AttentionTile> chooseAttentionTile(const AttentionShape &shape, AttentionUse use);
/// 0 where the wgmma kernel does not take the shape.
int64_t chooseHopperAttentionStages(const AttentionShape &shape);

} // namespace mlac::cuda
