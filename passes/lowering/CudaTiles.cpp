#include "passes/lowering/CudaTiles.h"

#include "dialects/plan/Layouts.h"
#include "dialects/plan/Specs.h"
#include "support/Units.h"

#include <bit>

using namespace mlac::model;
using namespace mlac::specs;

namespace mlac::cuda {
namespace {

constexpr int64_t kMaxMatvecInputBytes = 48 * kKiB;

int64_t floorToPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(value, 1)));
}

int64_t summedSlots(const Linear &linear) { return linear.combined ? Tensor(linear.input).heads() : 1; }

/// The parts of the tile that leave no choice.
MatvecTile baseMatvecTile(const Linear &linear) {
  const WeightFormat format = formatOf(linear.weight);
  // A 4-bit chunk is so small that finding it costs as much as multiplying it, so a warp takes two at once.
  const int64_t runChunks = format.bits == 4 && format.chunks() > 1 && format.chunkGroups() <= 4 ? 2 : 1;
  // Sized so that 128 SMs take a block each. Where that makes too many partial sums, or SMs are fewer, they take more.
  constexpr int64_t kMaxBlockStrips = 13;
  const int64_t strips = format.strips() * Tensor(linear.outputType()).heads();
  return {.runChunks = runChunks, .blockStrips = std::min(ceilDiv(strips, 128), kMaxBlockStrips)};
}

/// In nanoseconds, from measurements on an H100. An SM's time for a band of a chunk is that of the tensor cores plus
/// that of making the operands, since the two hardly overlap. Its reads must keep up with that.
double estimateTime(Tensor weight, const HopperTile &tile, int64_t rows) {
  constexpr int64_t kProcessors = 132;
  constexpr double kForEachRow = 1.15, kForEachChunk = 130, kForEachLaunch = 2500;
  constexpr double kBytesOfAll = 2900, kBytesOfOne = 55; // in a nanosecond
  const WeightFormat format = formatOf(weight);
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const int64_t shares =
      ceilDiv(rows, tile.rows()) * weight.matrices() * ceilDiv(format.strips(), tile.strips()) * tile.splits;
  const int64_t tokens = std::min(tile.rows(), padTo(rows, tile.narrowest()));
  const double bandTime = kForEachRow * real(tokens) + (format.bits == 8 ? 70 : 50);
  const double chunkTime = std::max(real(tile.consumers * tile.groupBands) * bandTime + kForEachChunk,
                                    real(tile.strips() * format.chunkBytes() + tokens * kLineBytes) / kBytesOfOne);
  // Storing a tile's results takes about as long as three chunks.
  const double products = chunkTime * real(ceilDiv(shares, kProcessors) * (ceilDiv(format.chunks(), tile.splits) + 3));
  const double reads = real(weight.matrices() * format.strips() * format.chunks() * format.chunkBytes()) / kBytesOfAll;
  const double sum =
      tile.splits == 1 ? 0 : kForEachLaunch + real(8 * rows * format.channels * tile.splits) / kBytesOfAll;
  return kForEachLaunch + std::max(products, reads) + 0.1 * std::min(products, reads) + sum;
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

WeightFormat formatOf(Tensor weight) {
  return {.kind = weight.isQuantised() ? WeightKind::Fallback : WeightKind::Dense,
          .depth = weight.columns(),
          .channels = weight.rows(),
          .element = plan::elementOf(weight.getElementType()),
          .bits = weight.isQuantised() ? bitsOf(weight.coding()) : 16,
          .group = weight.isQuantised() ? weight.group() : weight.columns(),
          .microscaling = plan::microscalingOf(weight.coding())};
}

bool usesMatvec(const Linear &linear, int64_t maxTokens) {
  return maxTokens == 1 && !linear.precise && !isOffloaded(linear.routing) &&
         baseMatvecTile(linear).inputBytes(formatOf(linear.weight), summedSlots(linear)) <= kMaxMatvecInputBytes;
}

MatvecTile chooseMatvecTile(const Linear &linear) {
  const auto turnsOf = [&](const MatvecTile &tile) { return tile.turns(formatOf(linear.weight), summedSlots(linear)); };
  MatvecTile best = fitMatvecTile(linear, MatvecTile::kWarps, kPortableRoom);
  for (int64_t fewer = best.depthWarps / 2; fewer >= 4; fewer /= 2)
    if (const MatvecTile tile = fitMatvecTile(linear, fewer, kPortableRoom); turnsOf(tile) < turnsOf(best))
      best = tile;
  return best;
}

MatvecTile fitMatvecTile(const Linear &linear, int64_t depthWarps, int64_t room) {
  const WeightFormat format = formatOf(linear.weight);
  const int64_t slots = summedSlots(linear);
  MatvecTile tile = baseMatvecTile(linear);
  tile.depthWarps = floorToPowerOfTwo(std::min(slots * tile.runs(format), depthWarps));
  const bool mayMerge = Tensor(linear.weight).isStack() && !linear.routing;
  room -= tile.inputBytes(format, slots) + tile.partialBytes(mayMerge) + tile.sourceBytes(slots);
  tile.ringRuns = std::clamp<int64_t>(room / tile.ringRunBytes(format), 1, tile.turns(format, slots));
  return tile;
}

int64_t rowsPerMatrix(RoutingType routing, int64_t maxRows) {
  return routing ? ceilDiv(maxRows * routing.getChosen(), routing.getExperts()) : maxRows;
}

MatmulTile chooseMatmulTile(Tensor weight, RoutingType routing, int64_t maxRows) {
  MatmulTile tile = idealMatmulTile(weight, routing, maxRows);
  tile.stages = tile.depthWarps == 2 || tile.depthWarps == 4 ? 8 : 4;
  return fitMatmulTile(weight, tile).value_or(MatmulTile{1, 4, 1, 1, 1, 2});
}

std::optional<MatmulTile> fitMatmulTile(Tensor weight, MatmulTile tile) {
  const WeightFormat format = formatOf(weight);
  tile.depthWarps = floorToPowerOfTwo(std::min(tile.depthWarps, format.chunks()));
  tile.stages = std::min(
      {tile.stages, kPortableRoom / tile.stageBytes(format), ceilDiv(format.chunks(), tile.stageChunks()) + 1});
  return tile.stages >= 2 && tile.partialBytes() <= kPortableRoom ? std::optional(tile) : std::nullopt;
}

/// Each starts as {rows, consumers, bands for each}. A consumer has registers for 128 sums where there are two, for 64
/// where there are three, and for 32 where there are four.
std::vector<HopperTile> hopperCandidates(Tensor weight, RoutingType routing, int64_t maxRows, const Architecture &gpu) {
  const int64_t rows = rowsPerMatrix(routing, maxRows);
  std::vector<HopperTile> shapes;
  if (routing && rows >= 16)
    shapes = {{64, 4, 1}, {64, 2, 2}, {64, 3, 2}, {128, 2, 2}, {128, 3, 1}, {256, 2, 1}};
  else if (rows > 16)
    shapes = {{64, 1, 1},  {64, 2, 1},  {64, 3, 1},  {64, 4, 1}, {128, 1, 1},
              {128, 2, 1}, {128, 3, 1}, {128, 2, 2}, {256, 2, 1}};
  // Where a program serves a wide range of steps, the small ones count as much as the large.
  const int64_t fewest = maxRows <= 128 || maxRows > 1024 ? maxRows / 4 : maxRows;
  const auto cost = [&](const HopperTile &tile) {
    double product = 1;
    for (int64_t count = maxRows; count >= fewest; count /= 2)
      product *= estimateTime(weight, tile, count);
    return product;
  };
  std::vector<HopperTile> tiles;
  for (HopperTile shape : shapes) {
    // Each shape stands once, with the splits that suit it best.
    std::optional<HopperTile> best;
    for (; shape.splits <= kMaxSplits; ++shape.splits)
      if (const auto tile = fitHopperTile(weight, routing, maxRows, shape, gpu);
          tile && (!best || cost(*tile) < cost(*best)))
        best = tile;
    if (best)
      tiles.push_back(*best);
  }
  if (!routing)
    std::ranges::sort(tiles, {},
                      [&](const HopperTile &tile) { return std::tuple(cost(tile), tile.rows(), tile.consumers); });
  return tiles;
}

std::optional<HopperTile> chooseHopperTile(Tensor weight, RoutingType routing, int64_t maxRows,
                                           const Architecture &gpu) {
  const int64_t rows = rowsPerMatrix(routing, maxRows);
  // The tile holds most experts' rows, which vary about their mean.
  if (routing && rows >= 16)
    return fitHopperTile(weight, routing, maxRows, rows <= 56 ? HopperTile{64, 4, 1} : HopperTile{128, 2, 2}, gpu);
  // With few rows wgmma needs enough weights, and enough depth, to pay for its start.
  const bool isLarge = weight.getNumElements() >= 10'000'000 && weight.columns() >= 1024;
  const std::vector<HopperTile> tiles = hopperCandidates(weight, routing, maxRows, gpu);
  return tiles.empty() || (rows <= 128 && !isLarge) ? std::nullopt : std::optional(tiles.front());
}

std::optional<HopperTile> fitHopperTile(Tensor weight, RoutingType routing, int64_t maxRows, HopperTile tile,
                                        const Architecture &gpu) {
  const WeightFormat format = formatOf(weight);
  // Each width is code of its own, which pays only where few tiles are full.
  tile.narrows = routing || maxRows <= 1024;
  // Two chunks share a wait, which beside a few rows' products costs as much as dequantising one.
  tile.stageChunks = format.bits == 4 && tile.rows() <= 128 && tile.narrows && format.chunks() % 2 == 0 ? 2 : 1;
  if (4 * tile.stageBytes(format) > stageRoomOn(gpu))
    tile.stageChunks = 1;
  // Four consumers have no registers for a split's bounds.
  if (tile.splits > 1 && (weight.isStack() || maxRows > 1024 || tile.consumers == 4 || format.channels % 4 != 0 ||
                          format.chunks() < 2 * tile.splits))
    return std::nullopt;
  // A small stage is soon consumed, so more of them must be in flight. Taking over half of the SM also keeps two blocks
  // from landing on one.
  const int64_t stageBytes = tile.stageBytes(format);
  tile.stages = std::min(stageRoomOn(gpu) / stageBytes, std::max<int64_t>(ceilDiv(115 * kKiB, stageBytes), 6));
  return tile.stages >= 3 ? std::optional(tile) : std::nullopt;
}

std::optional<AttentionTile> chooseAttentionTile(const AttentionShape &shape, AttentionUse use) {
  constexpr int64_t kMaxWarps = 8;
  const bool isDecode = use != AttentionUse::Prompts;
  // Over a short context the time is that of one warp's instructions, so more warps take smaller tiles.
  const bool isShort = use == AttentionUse::ShortDecode && shape.groupHeads() <= 16;
  int64_t columnWarps = isShort ? 8 : isDecode ? 4 : 1;
  while (!attentionFitsRegisters(shape, columnWarps))
    columnWarps *= 2;
  if (columnWarps > kMaxWarps)
    return std::nullopt;
  const int64_t rowWarps = std::min(kMaxWarps / columnWarps, isDecode ? ceilDiv(shape.groupHeads(), 16) : kMaxWarps);
  const int64_t blocks = use == AttentionUse::Decodes && rowWarps == 1 ? 2 : 1;
  for (int64_t keys = isShort ? 16 : 64; keys >= 16; keys /= 2)
    if (const auto tile =
            fitAttentionTile(shape, {rowWarps, columnWarps, keys, isShort ? 2 : 4, blocks}, kPortableRoom))
      return tile;
  return std::nullopt;
}

std::optional<AttentionTile> fitAttentionTile(const AttentionShape &shape, AttentionTile tile, int64_t room) {
  tile.stages = std::min(tile.stages, (room - tile.scoreBytes()) / tile.stageBytes(shape));
  return tile.stages >= 2 && attentionFitsRegisters(shape, tile.columnWarps) ? std::optional(tile) : std::nullopt;
}

std::optional<AttentionTile> chooseHopperLatentTile(const AttentionShape &shape, const Architecture &gpu) {
  if (!gpu.hasWgmma || shape.keyWidth % 64 != 0 || shape.keyWidth > 576 || shape.valueOffset != 0 ||
      (shape.valueWidth != 256 && shape.valueWidth != 512) || shape.valueWidth > shape.keyWidth)
    return std::nullopt;
  return AttentionTile{.rowWarps = 4, .columnWarps = 2, .keys = 64, .usesWgmma = true};
}

AttentionTile chooseChunkTile(const AttentionShape &shape, const Architecture &gpu) {
  if (gpu.hasWgmma && shape.keyWidth % 64 == 0 && shape.valueWidth % 64 == 0 && shape.valueOffset == shape.keyWidth &&
      shape.valueWidth <= 256)
    // A thread has registers for the scores of two pages only beside a narrow value.
    for (int64_t keys = shape.valueWidth <= 128 ? 2 * kPageTokens : kPageTokens; keys >= kPageTokens; keys /= 2)
      if (const AttentionTile tile = {.rowWarps = 8, .keys = keys, .usesWgmma = true};
          tile.groupBytes(shape) <= gpu.sharedBytes)
        return tile;
  return chooseHopperLatentTile(shape, gpu)
      .value_or(chooseAttentionTile(shape, AttentionUse::Prompts).value_or(AttentionTile()));
}

} // namespace mlac::cuda
