#include "passes/lowering/CudaTiles.h"

#include "runtime/support/Arithmetic.h"

#include <bit>

using namespace mlac::model;

namespace mlac::cuda {
namespace {

constexpr int64_t kMaxMatvecInputBytes = 48 * kKiB;

int64_t floorToPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(value, 1)));
}

/// A chunk in shared memory. For a strip, a group has 40 bytes of scales and zero points, or with FP8 64 of scales.
int64_t chunkBytes(Tensor weight) {
  constexpr int64_t kWeights = kStripChannels * kChunkDepth;
  if (!weight.isQuantised())
    return 2 * kWeights;
  return weight.coding() == Coding::Fp8 ? kWeights + 64 * groupsPerChunk(weight)
                                        : kWeights / 2 + roundUp(40 * groupsPerChunk(weight), 16);
}

/// A 4-bit chunk is so small that finding it costs as much as multiplying it, so a warp takes two at once.
int64_t runChunks(Tensor weight) {
  const bool isInt4 = weight.isQuantised() && weight.coding() == Coding::Int4;
  return isInt4 && weight.columns() > kChunkDepth && groupsPerChunk(weight) <= 4 ? 2 : 1;
}

/// The runs that one output sums over.
int64_t summedRuns(const Linear &linear) {
  return divideUp(Tensor(linear.weight).columns(), runChunks(linear.weight) * kChunkDepth) *
         (linear.combined ? Tensor(linear.input).heads() : 1);
}

int64_t matvecInputBytes(const Linear &linear) {
  return 2 * kChunkDepth * runChunks(linear.weight) * summedRuns(linear);
}

/// Sized so that 128 SMs take a block each. Where that makes too many partial sums, or SMs are fewer, they take more.
int64_t matvecBlockStrips(const Linear &linear) {
  constexpr int64_t kMaxBlockStrips = 13;
  const int64_t strips = divideUp(Tensor(linear.weight).rows(), kStripChannels) * Tensor(linear.outputType()).heads();
  return std::min(divideUp(strips, 128), kMaxBlockStrips);
}

/// The runs that the busiest warp takes.
int64_t matvecTurns(const Linear &linear, int64_t depthWarps) {
  return divideUp(summedRuns(linear), depthWarps) *
         divideUp(matvecBlockStrips(linear), MatvecTile::kWarps / depthWarps);
}

/// In nanoseconds, from measurements on an H100. An SM's time for a band of a chunk is that of the tensor cores plus
/// that of the dequantisation, since the two hardly overlap.
double estimateTime(Tensor weight, const HopperTile &tile, int64_t rows) {
  constexpr int64_t kProcessors = 132;
  constexpr double kForEachRow = 1.15, kForEachBand = 50, kForEachChunk = 130, kForEachLaunch = 2500;
  const int64_t tiles = divideUp(rows, tile.rows) * weight.matrices() * divideUp(weight.rows(), tile.channels());
  const double bandTime = kForEachRow * static_cast<double>(tile.rows) + kForEachBand;
  const double chunkTime = static_cast<double>(tile.consumers * tile.groupBands) * bandTime + kForEachChunk;
  // Storing a tile's results takes about as long as three chunks.
  const int64_t chunks = divideUp(tiles, kProcessors) * (divideUp(weight.columns(), kChunkDepth) + 3);
  return kForEachLaunch + chunkTime * static_cast<double>(chunks);
}

/// A thread keeps a register for every 4 entries of the query, and for every 2 of the result.
bool attentionFitsRegisters(const AttentionShape &shape, int64_t columnWarps) {
  return shape.keyWidth / 4 + shape.valueWidth / 2 <= 128 * columnWarps;
}

MatmulTile idealMatmulTile(Tensor weight, RoutingType routing, int64_t maxRows) {
  constexpr int64_t kMaxOctets = 12; // with 16, two strips of sums spill on some architectures
  if (routing) {
    const int64_t rows = rowsPerMatrix(routing, maxRows);
    // With few rows the weights' bytes set the pace, and many small blocks keep the most of them in flight.
    if (rows <= 16)
      return {rows <= 4 ? 1 : 2, 4, 1, 1, 2};
    return {rows <= 128 ? 8 : kMaxOctets, 4, 2, 1, 1};
  }
  // Unquantised operands take more registers, and with a residual 12 octets spill before sm_90.
  if (maxRows > 128)
    return {maxRows <= 1024 || !weight.isQuantised() ? 8 : kMaxOctets, 4, 2, 1, 1};
  // A narrow matrix fills the GPU only if its blocks are narrow too, so their warps divide K instead.
  const bool isWide = weight.matrices() * weight.rows() >= 8192;
  if (maxRows <= 16 && isWide)
    return weight.columns() >= 4096 ? MatmulTile{2, 4, 1, 1, 2} : MatmulTile{2, 4, 1, 2, 1};
  if (maxRows <= 16)
    return {2, 1, weight.matrices() * weight.rows() > 4096 ? 2 : 1, 8, 1};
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
  int64_t depthWarps = floorToPowerOfTwo(std::min(summedRuns(linear), MatvecTile::kWarps));
  for (int64_t fewer = depthWarps / 2; fewer >= 4; fewer /= 2)
    if (matvecTurns(linear, fewer) < matvecTurns(linear, depthWarps))
      depthWarps = fewer;
  return fitMatvecTile(linear, depthWarps, kSharedBytes);
}

MatvecTile fitMatvecTile(const Linear &linear, int64_t depthWarps, int64_t sharedBytes) {
  const Tensor weight(linear.weight);
  MatvecTile tile = {floorToPowerOfTwo(std::min(summedRuns(linear), depthWarps)), runChunks(weight), 0,
                     matvecBlockStrips(linear)};
  // The merge of an attention's splits borrows the partial sums' memory.
  const bool mayMerge = weight.isStack() && !linear.routing;
  const int64_t partialBytes =
      std::max(mayMerge ? 12 * kKiB : 0, tile.blockStrips * tile.depthWarps * kStripChannels * 4);
  const int64_t room = sharedBytes - matvecInputBytes(linear) - partialBytes -
                       16 * tile.blockStrips * (linear.combined ? Tensor(linear.input).heads() : 1);
  tile.ringRuns = std::clamp<int64_t>(room / (MatvecTile::kWarps * tile.runChunks * chunkBytes(weight)), 1,
                                      matvecTurns(linear, tile.depthWarps));
  return tile;
}

int64_t rowsPerMatrix(RoutingType routing, int64_t maxRows) {
  return routing ? divideUp(maxRows * routing.getChosen(), routing.getExperts()) : maxRows;
}

MatmulTile chooseMatmulTile(Tensor weight, RoutingType routing, int64_t maxRows) {
  MatmulTile tile = idealMatmulTile(weight, routing, maxRows);
  tile.stages = tile.depthWarps == 2 || tile.depthWarps == 4 ? 8 : 4;
  return fitMatmulTile(weight, tile).value_or(MatmulTile{1, 4, 1, 1, 1, 2});
}

std::optional<MatmulTile> fitMatmulTile(Tensor weight, MatmulTile tile) {
  const int64_t chunks = divideUp(weight.columns(), kChunkDepth);
  tile.depthWarps = floorToPowerOfTwo(std::min(tile.depthWarps, chunks));
  const int64_t stageChunks = tile.depthWarps * tile.warpChunks;
  const int64_t stageBytes =
      stageChunks * (tile.channelWarps * tile.warpStrips * chunkBytes(weight) + tile.rows() * 2 * kChunkDepth);
  const int64_t partialBytes = tile.depthWarps == 1 ? 0 : 4 * tile.depthWarps * tile.rows() * tile.channels();
  tile.stages = std::min({tile.stages, kSharedBytes / stageBytes, divideUp(chunks, stageChunks) + 1});
  return tile.stages >= 2 && partialBytes <= kSharedBytes ? std::optional(tile) : std::nullopt;
}

std::optional<HopperTile> chooseHopperTile(Tensor weight, RoutingType routing, int64_t maxRows) {
  const int64_t rows = rowsPerMatrix(routing, maxRows);
  // With few rows wgmma needs a band for most SMs, since its blocks do not divide K, and enough depth to pay for its
  // start.
  const bool isLarge = weight.matrices() * divideUp(weight.rows(), 64) >= 96 && weight.columns() >= 1024;
  if (routing ? rows < 16 : rows <= 16 || (rows <= 128 && !isLarge))
    return std::nullopt;
  // The tile holds most experts' rows, which vary about their mean.
  if (routing)
    return fitHopperTile(weight, rows <= 24   ? HopperTile{32, 4, 1}
                                 : rows <= 56 ? HopperTile{64, 4, 1}
                                              : HopperTile{128, 2, 2});

  constexpr HopperTile kTiles[] = {{64, 1, 1},  {64, 2, 1},  {64, 3, 1},  {64, 4, 1}, {128, 1, 1},
                                   {128, 2, 1}, {128, 3, 1}, {128, 2, 2}, {256, 2, 1}};
  // Where a program serves a wide range of steps, the small ones count as much as the large.
  const int64_t fewest = maxRows <= 128 || maxRows > 1024 ? maxRows / 4 : maxRows;
  const auto cost = [&](const HopperTile &tile) {
    double product = 1;
    for (int64_t count = maxRows; count >= fewest; count /= 2)
      product *= estimateTime(weight, tile, count);
    return product;
  };
  return fitHopperTile(weight, std::ranges::min(kTiles, {}, cost));
}

std::optional<HopperTile> fitHopperTile(Tensor weight, HopperTile tile) {
  const int64_t stageBytes =
      roundUp(tile.channels() / kStripChannels * chunkBytes(weight) + tile.rows * 2 * kChunkDepth, kKiB);
  // A small stage is soon consumed, so more of them must be in flight. Taking over half of the SM also keeps two blocks
  // from landing on one.
  const int64_t wanted = std::max<int64_t>(divideUp(115 * kKiB, stageBytes), 6);
  tile.stages = std::min(kHopperSharedBytes / stageBytes, wanted);
  return tile.stages >= 3 ? std::optional(tile) : std::nullopt;
}

std::optional<AttentionTile> chooseAttentionTile(const AttentionShape &shape, AttentionUse use) {
  constexpr int64_t kMaxWarps = 8;
  const bool isDecode = use != AttentionUse::Prompts;
  // Over a short context the time is that of one warp's instructions, so more warps take smaller tiles.
  const bool isShort = use == AttentionUse::ShortDecode && shape.groupHeads <= 16;
  int64_t columnWarps = isShort ? 8 : isDecode ? 4 : 1;
  while (!attentionFitsRegisters(shape, columnWarps))
    columnWarps *= 2;
  if (columnWarps > kMaxWarps)
    return std::nullopt;
  const int64_t rowWarps = std::min(kMaxWarps / columnWarps, isDecode ? divideUp(shape.groupHeads, 16) : kMaxWarps);
  const int64_t blocks = use == AttentionUse::Decodes && rowWarps == 1 ? 2 : 1;
  for (int64_t keys = isShort ? 16 : 64; keys >= 16; keys /= 2)
    if (const auto tile = fitAttentionTile(shape, {rowWarps, columnWarps, keys, isShort ? 2 : 4, blocks}, kSharedBytes))
      return tile;
  return std::nullopt;
}

std::optional<AttentionTile> fitAttentionTile(const AttentionShape &shape, AttentionTile tile, int64_t sharedBytes) {
  const int64_t rowBytes = 2 * (std::max(shape.keyWidth, shape.valueOffset + shape.valueWidth) + 24);
  const int64_t scoreBytes = tile.columnWarps == 1 ? 0 : tile.rowWarps * tile.columnWarps * 16 * 4;
  tile.stages = std::min(tile.stages, (sharedBytes - tile.keys * scoreBytes) / (tile.keys * rowBytes));
  return tile.stages >= 2 && attentionFitsRegisters(shape, tile.columnWarps) ? std::optional(tile) : std::nullopt;
}

std::optional<AttentionTile> chooseHopperLatentTile(const AttentionShape &shape) {
  if (shape.keyWidth % 64 != 0 || shape.keyWidth > 576 || shape.valueOffset != 0 ||
      (shape.valueWidth != 256 && shape.valueWidth != 512) || shape.valueWidth > shape.keyWidth)
    return std::nullopt;
  return AttentionTile{.rowWarps = 4, .columnWarps = 2, .keys = 64, .usesWgmma = true};
}

int64_t chooseHopperAttentionStages(const AttentionShape &shape) {
  const bool fits = shape.keyWidth % 64 == 0 && shape.keyWidth <= 256 && shape.valueOffset == shape.keyWidth &&
                    shape.valueWidth == 128;
  return fits ? 4 : 0;
}

} // namespace mlac::cuda
