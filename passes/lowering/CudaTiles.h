// How the CUDA kernels divide their work. Every choice follows from shapes alone.
#pragma once

#include "dialects/model/Linear.h"

namespace mlac::cuda {

/// A chunk is what a warp takes at once: a strip of 16 channels, 64 deep.
constexpr int64_t kStripChannels = 16, kChunkDepth = 64;

/// The most groups that one chunk of a 4-bit weight can touch.
int64_t groupsPerChunk(model::Tensor weight);

/// Whether the linear runs on the kernel for one token, which keeps the whole input in shared memory.
bool usesMatvec(const model::Linear &linear, int64_t maxTokens);

struct MatvecTile {
  static constexpr int64_t kWarps = 16;
  int64_t depthWarps;  ///< warps that share a strip, each with a part of K
  int64_t ringChunks;  ///< chunks that a warp has in flight
  int64_t roundStrips; ///< strips whose partial sums wait in shared memory together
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
/// `maxRows` bounds the step's rows.
MatmulTile chooseMatmulTile(const model::Linear &linear, int64_t maxRows);

struct AttentionTile {
  int64_t rowWarps;    ///< each takes 16 (token, head) rows
  int64_t columnWarps; ///< share those rows, each with a part of the key and of the value
  int64_t keys;        ///< cached rows in a stage
  int64_t stages;
};
/// Nothing where the rows are too wide for shared memory.
std::optional<AttentionTile> chooseAttentionTile(model::AttentionOp op, bool isDecode);

} // namespace mlac::cuda
