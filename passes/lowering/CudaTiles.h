// How the CUDA kernels divide their work. Every choice here follows from shapes alone; tuning may overrule it.
#pragma once

#include "abi/LinearSpecs.h"
#include "abi/Targets.h"
#include "dialects/model/Linear.h"

namespace mlac::cuda {

using specs::AttentionShape, specs::AttentionTile, specs::HopperTile, specs::MatmulTile, specs::MatvecTile;

/// The shared memory for a kernel's stages. It also has a few small tables.
constexpr int64_t stageRoomOn(const Architecture &gpu) { return gpu.sharedBytes - 1024; }
constexpr int64_t kPortableRoom = stageRoomOn(kOldestArchitecture);

/// As the dense or the fallback kernel takes it.
specs::WeightFormat formatOf(model::Tensor weight);

int64_t bytesReadByToken(const model::Linear &linear);

/// The tokens that each have a matvec's blocks to themselves, since their experts differ. Otherwise 1.
inline int64_t tokensApart(const model::Linear &linear, int64_t maxTokens) { return linear.routing ? maxTokens : 1; }
/// One set of blocks leaves half of each SM to the next kernel. Several gain more by filling it.
constexpr int64_t matvecBlocksPerSm(int64_t tokensApart) { return tokensApart == 1 ? 1 : 2; }

/// Whether the linear runs as a matvec, whose blocks each keep their tokens' whole input in shared memory.
bool usesMatvec(const model::Linear &linear, int64_t maxTokens);
MatvecTile chooseMatvecTile(const model::Linear &linear, int64_t maxTokens, int64_t room);
/// The tile with at most `depthWarps`, and as long a ring as is useful and fits.
MatvecTile fitMatvecTile(const model::Linear &linear, int64_t maxTokens, int64_t depthWarps, int64_t room);

/// The rows that one matrix can expect in a step of `maxRows`. `routing` is null but for experts.
int64_t rowsPerMatrix(model::RoutingType routing, int64_t maxRows);
MatmulTile chooseMatmulTile(model::Tensor weight, model::RoutingType routing, int64_t maxRows);
/// The tile with no more stages and depth warps than are useful and fit. Nothing where two stages do not fit.
std::optional<MatmulTile> fitMatmulTile(model::Tensor weight, MatmulTile tile);

enum class AttentionUse : uint8_t { Prompts, Decodes, LoneDecode, ShortDecode };
/// A portable tile. Nothing where the rows are too wide for shared memory.
std::optional<AttentionTile> chooseAttentionTile(const AttentionShape &shape, AttentionUse use);
/// The tile with no more stages than fit. Nothing where two do not, or where its registers would not.
std::optional<AttentionTile> fitAttentionTile(const AttentionShape &shape, AttentionTile tile, int64_t room);
/// Nothing where the GPU has no wgmma, or its kernel does not take the shape.
std::optional<AttentionTile> chooseHopperLatentTile(const AttentionShape &shape, const Architecture &gpu);
/// For several tokens of each sequence. The shape must have a portable tile.
AttentionTile chooseChunkTile(const AttentionShape &shape, const Architecture &gpu);

} // namespace mlac::cuda
