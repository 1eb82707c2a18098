#include "passes/lowering/CudaVariants.h"

#include "runtime/support/Arithmetic.h"
#include "runtime/support/Error.h"

using namespace mlac::model;

namespace mlac::cuda {
namespace {

template <class Tile, class Fitted> void addIfNew(std::vector<Tile> &tiles, const std::optional<Fitted> &fitted) {
  if (fitted && llvm::none_of(tiles, [&](const Tile &tile) { return tile == Tile(*fitted); }))
    tiles.emplace_back(*fitted);
}

/// Each is {octets, channel warps, warp strips, depth warps, warp chunks, stages}.
std::vector<MatmulTile> portableCandidates(bool isRouted, int64_t rows) {
  if (isRouted && rows <= 16)
    return {{1, 4, 1, 1, 2, 4}, {1, 4, 1, 1, 2, 3}, {1, 4, 1, 1, 2, 6}, {1, 4, 1, 1, 4, 3}, {1, 4, 2, 1, 1, 4},
            {1, 4, 2, 1, 2, 3}, {1, 4, 1, 2, 2, 3}, {2, 4, 1, 1, 2, 4}, {2, 4, 2, 1, 1, 4}, {2, 4, 2, 1, 2, 3}};
  if (rows <= 16)
    return {{2, 1, 1, 8, 1, 4}, {2, 1, 2, 8, 1, 4}, {2, 2, 1, 4, 1, 8}, {2, 2, 1, 4, 2, 4},
            {2, 2, 2, 4, 1, 4}, {2, 4, 1, 2, 1, 8}, {2, 4, 1, 2, 2, 4}, {2, 4, 2, 2, 2, 3},
            {2, 4, 1, 1, 2, 4}, {2, 2, 1, 2, 2, 4}, {2, 2, 2, 2, 2, 3}, {2, 1, 2, 4, 2, 3}};
  if (rows <= 128)
    return {{2, 2, 2, 4, 1, 4}, {2, 4, 1, 4, 1, 4}, {4, 2, 1, 4, 1, 8}, {4, 2, 2, 4, 1, 4},
            {4, 4, 2, 1, 1, 4}, {8, 4, 1, 1, 1, 4}, {8, 4, 2, 1, 1, 4}};
  return {{4, 4, 2, 1, 1, 4}, {8, 4, 1, 1, 1, 4}, {8, 4, 2, 1, 1, 4}, {8, 8, 2, 1, 1, 4}, {12, 4, 2, 1, 1, 4}};
}

/// Each is {rows, consumers, bands for each}. A consumer has registers for 128 sums where there are two, for 64 where
/// there are three, and for 32 where there are four.
std::vector<HopperTile> hopperCandidates(bool isRouted, int64_t rows) {
  if (rows <= 16)
    return {};
  if (rows <= 128 && isRouted)
    return {{32, 4, 1}, {64, 4, 1}, {64, 2, 2}, {64, 3, 2}, {128, 2, 2}, {128, 3, 1}};
  if (rows <= 128)
    return {{32, 1, 1}, {64, 1, 1}, {64, 2, 1}, {64, 3, 1}, {64, 4, 1}};
  return {{64, 1, 1},  {64, 2, 1},  {64, 3, 1},  {64, 4, 1}, {128, 1, 1},
          {128, 2, 1}, {128, 2, 2}, {128, 3, 1}, {256, 2, 1}};
}

} // namespace

std::vector<MatvecTile> matvecVariants(const Linear &linear, bool isHopper) {
  std::vector<MatvecTile> tiles = {chooseMatvecTile(linear)};
  // Hopper's SM holds two kernels of one token at a time, so each may have half of it.
  for (const int64_t depthWarps : {tiles.front().depthWarps, int64_t{16}, int64_t{8}})
    for (const int64_t bytes : {kSharedBytes, 64 * kKiB, isHopper ? 112 * kKiB : kSharedBytes})
      addIfNew(tiles, std::optional(fitMatvecTile(linear, depthWarps, bytes)));
  return tiles;
}

std::vector<ProductTile> productVariants(Tensor weight, RoutingType routing, int64_t maxRows, bool isHopper) {
  const std::optional<HopperTile> hopper = isHopper ? chooseHopperTile(weight, routing, maxRows) : std::nullopt;
  std::vector<ProductTile> tiles = {hopper ? ProductTile(*hopper) : chooseMatmulTile(weight, routing, maxRows)};
  const int64_t rows = rowsPerMatrix(routing, maxRows);
  if (!hopper || (!routing && rows <= 128))
    for (const MatmulTile &tile : portableCandidates(static_cast<bool>(routing), rows))
      addIfNew(tiles, fitMatmulTile(weight, tile));
  if (isHopper)
    for (const HopperTile &tile : hopperCandidates(static_cast<bool>(routing), rows))
      addIfNew(tiles, fitHopperTile(weight, tile));
  return tiles;
}

std::vector<AttentionTile> decodeVariants(const AttentionShape &shape, AttentionUse use, bool isHopper) {
  const std::optional<AttentionTile> hopper = isHopper ? chooseHopperLatentTile(shape) : std::nullopt;
  std::vector<AttentionTile> tiles;
  // wgmma takes 64 heads at once, and with that many the portable kernel is bound by arithmetic.
  if (shape.groupHeads > 32 && use != AttentionUse::ShortDecode)
    addIfNew(tiles, hopper);
  const std::optional<AttentionTile> portable = chooseAttentionTile(shape, use);
  // One block with a third stage keeps more bytes in flight than two blocks, and leaves half as many splits to merge.
  if (isHopper && portable && use == AttentionUse::Decodes && portable->stages < 3)
    addIfNew(tiles, fitAttentionTile(shape, {portable->rowWarps, portable->columnWarps, portable->keys, 3},
                                     kHopperSharedBytes));
  addIfNew(tiles, portable);
  addIfNew(tiles, hopper);

  const int64_t largest = isHopper ? kHopperSharedBytes : kSharedBytes;
  for (const int64_t columnWarps : {4, 8}) {
    const int64_t rowWarps = std::min(8 / columnWarps, divideUp(shape.groupHeads, 16));
    const int64_t blocks = use == AttentionUse::Decodes && rowWarps == 1 ? 2 : 1;
    for (const int64_t keys : {16, 32})
      addIfNew(tiles, fitAttentionTile(shape, {rowWarps, columnWarps, keys, 4, blocks}, kSharedBytes));
    if (use != AttentionUse::ShortDecode)
      for (const int64_t keys : {32, 64})
        addIfNew(tiles, fitAttentionTile(shape, {rowWarps, columnWarps, keys, 3}, largest));
  }
  return tiles;
}

std::string nameOf(const MatvecTile &tile) {
  return concat("matvec depth_warps=", tile.depthWarps, " ring=", tile.ringRuns);
}

std::string nameOf(const ProductTile &tile) {
  if (const auto *hopper = std::get_if<HopperTile>(&tile))
    return concat("wgmma rows=", hopper->rows, " consumers=", hopper->consumers, " bands=", hopper->groupBands);
  const auto &portable = std::get<MatmulTile>(tile);
  return concat("mma rows=", portable.rows(), " warps=", portable.channelWarps, "x", portable.depthWarps,
                " strips=", portable.warpStrips, " chunks=", portable.warpChunks, " stages=", portable.stages);
}

std::string nameOf(const AttentionTile &tile) {
  if (tile.usesWgmma)
    return "wgmma";
  return concat("mma warps=", tile.rowWarps, "x", tile.columnWarps, " keys=", tile.keys, " stages=", tile.stages,
                " blocks=", tile.blocksPerProcessor);
}

std::string nameOfMatrices(Tensor weight, RoutingType routing) {
  std::string name = concat(weight.columns(), "x", weight.rows(), " ");
  if (weight.isQuantised())
    name += concat(weight.coding() == Coding::Fp8 ? "fp8/" : "int4/", weight.group());
  else
    name += "16-bit";
  if (routing)
    return concat(name, ", ", routing.getSlots(), " of ", routing.getMatrices(), " experts");
  return weight.isStack() ? concat(name, ", ", weight.matrices(), " heads") : name;
}

std::string nameOf(const AttentionShape &shape, int64_t cachedHeads) {
  return concat("attention ", shape.keyWidth, "x", shape.valueWidth, ", ", shape.groupHeads * cachedHeads, " heads on ",
                cachedHeads);
}

} // namespace mlac::cuda
