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

/// A quantised chunk is so small that finding it costs as much as multiplying it, so a warp takes several at once.
int64_t runChunksOf(const WeightFormat &format) {
  const int64_t wanted = format.chunkIsOneGroup()                        ? 16 / format.bits
                         : format.bits == 4 && format.chunkGroups() <= 4 ? 2
                                                                         : 1;
  return std::min(wanted, floorToPowerOfTwo(format.chunks()));
}

/// The parts of the tile that leave no choice.
MatvecTile baseMatvecTile(const Linear &linear, int64_t maxTokens) {
  const WeightFormat format = formatOf(linear.weight);
  // Sized so that 128 SMs take their blocks at once. Where that makes too many partial sums, or SMs are fewer, they
  // take more in turn.
  const int64_t apart = tokensApart(linear, maxTokens);
  const int64_t blocks = 128 * matvecBlocksPerSm(apart) / apart;
  const int64_t maxBlockStrips = apart == 1 ? 13 : 26;
  const auto tokens = static_cast<int64_t>(std::bit_ceil<uint64_t>(maxTokens / apart));
  const int64_t sets = Tensor(linear.input).heads() / summedSlots(linear);
  const int64_t strips = format.strips() * Tensor(linear.outputType()).heads() / sets;
  MatvecTile tile = {.runChunks = std::min(runChunksOf(format), MatvecTile::kColumns / tokens),
                     .blockStrips = std::min(ceilDiv(strips, std::max<int64_t>(blocks / sets, 1)), maxBlockStrips),
                     .tokens = tokens};
  // Experts that wait for the router fetch little ahead. Two blocks on an SM then pay, if that lets them unroll.
  const int64_t turns = ceilDiv(tile.blockStrips * tile.runs(format), MatvecTile::kWarps);
  if (maxTokens == 1 && linear.routing && !Tensor(linear.input).hasHeads() &&
      ceilDiv(turns, MatvecTile::kUnrolledTurns) == 2)
    tile.blockStrips = ceilDiv(tile.blockStrips, 2);
  return tile;
}

/// Tokens that share an expert each read it, which costs less than sorting them while the experts are small. Two tokens
/// in a block's columns are nearly as fast as one. Four take shorter runs, and pay only where latency outweighs that.
bool suitsSeveralTokens(const Linear &linear, int64_t maxTokens) {
  constexpr int64_t kSmallBytes = 16 * kMiB;
  if (linear.routing)
    return bytesReadByToken(linear) / (linear.gated ? 2 : 1) <= kSmallBytes;
  return maxTokens <= 2 || bytesReadByToken(linear) <= kSmallBytes;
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

int64_t bytesReadByToken(const Linear &linear) {
  const WeightFormat format = formatOf(linear.weight);
  const int64_t matrices =
      linear.routing ? cast<RoutingType>(linear.routing.getType()).getSlots() : Tensor(linear.weight).matrices();
  return matrices * format.strips() * format.chunks() * format.chunkBytes();
}

bool usesMatvec(const Linear &linear, int64_t maxTokens) {
  return (maxTokens == 1 || (maxTokens <= MatvecSpec::kMostTokens && suitsSeveralTokens(linear, maxTokens))) &&
         !linear.precise && !isOffloaded(linear.routing) &&
         baseMatvecTile(linear, maxTokens).inputBytes(formatOf(linear.weight), summedSlots(linear)) <=
             kMaxMatvecInputBytes;
}

MatvecTile chooseMatvecTile(const Linear &linear, int64_t maxTokens, int64_t room) {
  const auto turnsOf = [&](const MatvecTile &tile) { return tile.turns(formatOf(linear.weight), summedSlots(linear)); };
  MatvecTile best = fitMatvecTile(linear, maxTokens, MatvecTile::kWarps, room);
  for (int64_t fewer = best.depthWarps / 2; fewer >= 2; fewer /= 2)
    if (const MatvecTile tile = fitMatvecTile(linear, maxTokens, fewer, room); turnsOf(tile) < turnsOf(best))
      best = tile;
  return best;
}

MatvecTile fitMatvecTile(const Linear &linear, int64_t maxTokens, int64_t depthWarps, int64_t room) {
  const WeightFormat format = formatOf(linear.weight);
  const int64_t slots = summedSlots(linear);
  MatvecTile tile = baseMatvecTile(linear, maxTokens);
  tile.depthWarps = floorToPowerOfTwo(std::min(2 * slots * tile.runs(format) - 1, depthWarps));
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

std::optional<AttentionTile> chooseAttentionTile(const AttentionShape &shape, AttentionUse use) {
  constexpr int64_t kMaxWarps = 8;
  const bool isDecode = use != AttentionUse::Prompts;
  // Over a short context the time is that of one warp's instructions, so more warps take smaller tiles.
  const bool isShort = use == AttentionUse::ShortDecode && shape.groupHeads() <= 32;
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
