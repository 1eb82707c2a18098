#include "passes/lowering/CudaTiles.h"

#include "runtime/support/Arithmetic.h"
#include "runtime/support/Units.h"

#include <bit>

using namespace mlac::model;

namespace mlac::cuda {
namespace {

/// Consumer cards give a block 99 KiB. Each kernel also has a few small tables.
constexpr int64_t kSharedBytes = 97 * kKiB;
constexpr int64_t kMaxMatvecInputBytes = 48 * kKiB;

int64_t floorToPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(value, 1)));
}

/// A chunk in shared memory. A group has 40 bytes of scales and zero points for a strip.
int64_t chunkBytes(Tensor weight) {
  constexpr int64_t kWeights = kStripChannels * kChunkDepth;
  return weight.isQuantised() ? kWeights / 2 + roundUp(40 * groupsPerChunk(weight), 16) : 2 * kWeights;
}

/// The chunks that one output sums over.
int64_t summedChunks(const Linear &linear) {
  return divideUp(Tensor(linear.weight).columns(), kChunkDepth) * (linear.combined ? Tensor(linear.input).heads() : 1);
}

int64_t matvecInputBytes(const Linear &linear) { return 2 * kChunkDepth * summedChunks(linear); }

MatmulTile idealMatmulTile(const Linear &linear, int64_t maxRows) {
  const Tensor weight(linear.weight);
  if (linear.routing) {
    const auto routing = mlir::cast<RoutingType>(linear.routing.getType());
    const int64_t rowsPerExpert = divideUp(maxRows * routing.getChosen(), routing.getExperts());
    // With few rows the weights' bytes set the pace, and many small blocks keep the most of them in flight.
    if (rowsPerExpert <= 16)
      return {rowsPerExpert <= 4 ? 1 : 2, 4, 1, 1, 2};
    return {rowsPerExpert <= 128 ? 8 : 16, 4, 2, 1, 1};
  }
  if (maxRows > 128)
    return {maxRows <= 1024 ? 8 : 16, 4, 2, 1, 1};
  // A narrow matrix fills the GPU only if its blocks are narrow too, so their warps divide K instead.
  const bool isWide = weight.matrices() * weight.rows() >= 8192;
  if (maxRows <= 16)
    return isWide ? MatmulTile{2, 4, 1, 2, 1} : MatmulTile{2, 2, 1, 4, 1};
  return isWide ? MatmulTile{8, 4, 1, 1, 1} : MatmulTile{4, 2, 1, 4, 1};
}

} // namespace

int64_t groupsPerChunk(Tensor weight) {
  const int64_t group = weight.group();
  if (group % kChunkDepth == 0 || weight.groups() == 1)
    return 1;
  return kChunkDepth % group == 0 ? kChunkDepth / group : (kChunkDepth - 1) / group + 2;
}

bool usesMatvec(const Linear &linear, int64_t maxTokens) {
  return maxTokens == 1 && !linear.precise && matvecInputBytes(linear) <= kMaxMatvecInputBytes;
}

MatvecTile chooseMatvecTile(const Linear &linear) {
  const int64_t chunks = summedChunks(linear);
  MatvecTile tile = {floorToPowerOfTwo(std::min(chunks, MatvecTile::kWarps)), 0, 0};
  // Halve it while more than an eighth of the warps' turns would be idle.
  while (8 * roundUp(chunks, tile.depthWarps) > 9 * chunks)
    tile.depthWarps /= 2;

  const Tensor weight(linear.weight);
  const int64_t stripWarps = MatvecTile::kWarps / tile.depthWarps;
  const int64_t strips = divideUp(weight.rows(), kStripChannels) * Tensor(linear.outputType()).heads();
  // Sized for a GPU of 128 SMs. With fewer, a block takes more rounds.
  const int64_t warpStrips = divideUp(strips, 128 * stripWarps);
  tile.roundStrips = stripWarps * std::min<int64_t>(warpStrips, std::min<int64_t>(12, 64 / stripWarps));
  const int64_t partialBytes = tile.roundStrips * tile.depthWarps * kStripChannels * 4;
  const int64_t room = kSharedBytes - matvecInputBytes(linear) - std::max<int64_t>(partialBytes, 12 * kKiB);
  tile.ringChunks = std::clamp<int64_t>(room / (MatvecTile::kWarps * chunkBytes(weight)), 1,
                                        warpStrips * divideUp(chunks, tile.depthWarps));
  return tile;
}

MatmulTile chooseMatmulTile(const Linear &linear, int64_t maxRows) {
  const Tensor weight(linear.weight);
  const int64_t chunks = summedChunks(linear);
  MatmulTile tile = idealMatmulTile(linear, maxRows);
  tile.depthWarps = floorToPowerOfTwo(std::min(tile.depthWarps, chunks));
  const int64_t stageChunks = tile.depthWarps * tile.warpChunks;
  const int64_t stageBytes =
      stageChunks * (tile.channelWarps * tile.warpStrips * chunkBytes(weight) + tile.rows() * 2 * kChunkDepth);
  const int64_t wanted = tile.depthWarps > 1 ? 8 : 4;
  tile.stages = std::max<int64_t>(std::min({wanted, kSharedBytes / stageBytes, divideUp(chunks, stageChunks) + 1}), 2);
  return tile;
}

std::optional<AttentionTile> chooseAttentionTile(AttentionOp op, bool isDecode) {
  const Tensor query(op.getQuery());
  const int64_t valueWidth = Tensor(op.getType()).width();
  const int64_t groupHeads = query.heads() / op.getHistory().getType().getHeads();

  // A thread keeps a register for every 4 entries of the query, and for every 2 of the result.
  constexpr int64_t kMaxRegisters = 128, kMaxWarps = 8;
  int64_t columnWarps = isDecode ? 4 : 1;
  while (query.width() / 4 + valueWidth / 2 > kMaxRegisters * columnWarps)
    columnWarps *= 2;
  if (columnWarps > kMaxWarps)
    return std::nullopt;
  const int64_t rowWarps = std::min(kMaxWarps / columnWarps, isDecode ? divideUp(groupHeads, 16) : kMaxWarps);

  const int64_t rowBytes = 2 * (std::max(query.width(), op.getValueOffset() + valueWidth) + 24);
  const int64_t scoreBytes = columnWarps == 1 ? 0 : rowWarps * columnWarps * 16 * 4;
  for (const int64_t keys : {64, 32, 16})
    if (const int64_t stages = (kSharedBytes - keys * scoreBytes) / (keys * rowBytes); stages >= 2)
      return AttentionTile{rowWarps, columnWarps, keys, std::min<int64_t>(stages, 4)};
  return std::nullopt;
}

} // namespace mlac::cuda
