#include "passes/lowering/CudaVariants.h"

#include "support/Arithmetic.h"
#include "support/Error.h"
#include "support/Units.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlac::model;

namespace mlac::cuda {
namespace {

template <class Tile, class Fitted> void addIfNew(std::vector<Tile> &tiles, const std::optional<Fitted> &fitted) {
  if (fitted && llvm::none_of(tiles, [&](const Tile &tile) { return tile == Tile(*fitted); }))
    tiles.emplace_back(*fitted);
}

/// The numbers in a variant's name, each within `most`. Nothing if it has another count of them.
template <size_t kCount>
std::optional<std::array<int64_t, kCount>> numbersIn(llvm::StringRef name, const std::array<int64_t, kCount> &most) {
  std::array<int64_t, kCount> numbers = {};
  for (size_t i = 0; i < kCount; ++i) {
    name = name.drop_until(llvm::isDigit);
    if (name.consumeInteger(10, numbers[i]) || numbers[i] < 1 || numbers[i] > most[i])
      return std::nullopt;
  }
  return name.empty() ? std::optional(numbers) : std::nullopt;
}

/// For a block that shares its SM with one other, as the kernels of one token do on Hopper.
int64_t halfRoomOn(const Architecture &gpu) { return gpu.hasWgmma ? 112 * kKiB : kPortableRoom; }

bool arePowersOfTwo(std::initializer_list<int64_t> numbers) { return llvm::all_of(numbers, llvm::isPowerOf2_64); }

std::optional<MatvecTile> matvecTileNamed(const std::string &name, const Linear &linear, int64_t maxTokens,
                                          const Architecture &gpu) {
  const auto numbers = numbersIn<2>(name, {MatvecTile::kWarps, 64});
  if (!numbers)
    return std::nullopt;
  MatvecTile tile = fitMatvecTile(linear, maxTokens, numbers->front(), halfRoomOn(gpu));
  tile.ringRuns = std::min(tile.ringRuns, numbers->back());
  return tile;
}

std::optional<MatmulTile> matmulTileNamed(const std::string &name, Tensor weight) {
  const auto numbers = numbersIn<6>(name, {96, 8, 8, 2, 4, 16});
  if (!numbers)
    return std::nullopt;
  const auto [rows, channelWarps, depthWarps, strips, chunks, stages] = *numbers;
  const MatmulTile tile = {rows / 8, channelWarps, strips, depthWarps, chunks, stages};
  // A turn of the block's copies takes an eighth as many rows as it has threads.
  const bool isSound = arePowersOfTwo({channelWarps, depthWarps, chunks}) && tile.threads() <= 512 && rows >= 8 &&
                       (arePowersOfTwo({rows}) || rows % std::max<int64_t>(tile.threads() / 8, 32) == 0);
  return isSound ? fitMatmulTile(weight, tile) : std::nullopt;
}

std::optional<HopperTile> hopperTileNamed(const std::string &name, const ProductShape &product,
                                          const Architecture &gpu) {
  const auto numbers =
      numbersIn<4>(llvm::StringRef(name).contains("splits") ? name : name + " splits=1", {256, 5, 2, kMaxSplits});
  if (!numbers || !gpu.hasWgmma)
    return std::nullopt;
  const auto [rows, consumers, bands, splits] = *numbers;
  return arePowersOfTwo({rows}) && rows >= 8 ? fitHopperTile(product, {rows, consumers, bands, splits}, gpu)
                                             : std::nullopt;
}

std::optional<AttentionTile> attentionTileNamed(const std::string &name, const AttentionShape &shape,
                                                const Architecture &gpu) {
  const auto numbers = numbersIn<5>(name, {8, 8, kPageTokens, 8, 2});
  if (!numbers)
    return std::nullopt;
  const auto [rowWarps, columnWarps, keys, stages, blocks] = *numbers;
  const bool isSound = arePowersOfTwo({columnWarps, keys}) && rowWarps * columnWarps <= 8 && keys >= 16;
  return isSound ? fitAttentionTile(shape, {rowWarps, columnWarps, keys, stages, blocks}, stageRoomOn(gpu))
                 : std::nullopt;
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

} // namespace

std::vector<MatvecTile> matvecVariants(const Linear &linear, int64_t maxTokens, const Architecture &gpu,
                                       const std::string &tuned) {
  std::vector<MatvecTile> tiles = {chooseMatvecTile(linear, maxTokens, halfRoomOn(gpu))};
  for (const int64_t depthWarps : {tiles.front().depthWarps, int64_t{16}, int64_t{8}})
    for (const int64_t bytes : {kPortableRoom, 64 * kKiB, halfRoomOn(gpu)})
      addIfNew(tiles, std::optional(fitMatvecTile(linear, maxTokens, depthWarps, bytes)));
  addIfNew(tiles, matvecTileNamed(tuned, linear, maxTokens, gpu));
  return tiles;
}

std::vector<ProductTile> productVariants(const ProductShape &product, const Architecture &gpu,
                                         const std::string &tuned) {
  const std::vector<HopperTile> hoppers = gpu.hasWgmma ? hopperCandidates(product, gpu) : std::vector<HopperTile>();
  const bool prefersHopper = !hoppers.empty() && suitsHopperKernel(product);
  const int64_t rows = product.matrixRows();
  std::vector<ProductTile> tiles;
  if (prefersHopper)
    tiles.emplace_back(hoppers.front());
  if (!product.takesBytes && (!prefersHopper || rows <= (product.routing ? 15 : 128))) {
    tiles.emplace_back(chooseMatmulTile(product.weight, product.routing, product.maxRows));
    for (const MatmulTile &tile : portableCandidates(static_cast<bool>(product.routing), rows))
      addIfNew(tiles, fitMatmulTile(product.weight, tile));
  }
  for (const HopperTile &tile : hoppers)
    addIfNew(tiles, std::optional(tile));
  if (!product.takesBytes)
    addIfNew(tiles, matmulTileNamed(tuned, product.weight));
  addIfNew(tiles, hopperTileNamed(tuned, product, gpu));
  return tiles;
}

std::vector<AttentionTile> decodeVariants(const AttentionShape &shape, AttentionUse use, int64_t maxRows,
                                          const Architecture &gpu, const std::string &tuned) {
  const std::optional<AttentionTile> hopper = chooseHopperLatentTile(shape, gpu);
  std::vector<AttentionTile> tiles;
  // wgmma takes 64 heads at once, and with many the portable kernel is bound by arithmetic. But it starts slowly.
  if (shape.groupHeads() > (maxRows > 16 ? 16 : 32) && use != AttentionUse::ShortDecode)
    addIfNew(tiles, hopper);
  const std::optional<AttentionTile> portable = chooseAttentionTile(shape, use);
  // Narrow rows need few warps, which leaves two blocks room for a third stage each.
  if (gpu.hasWgmma && portable && use == AttentionUse::Decodes && portable->rowWarps == 1)
    if (const auto tile = fitAttentionTile(shape, {1, 2, kPageTokens, 3, 2}, halfRoomOn(gpu));
        tile && tile->stages == 3)
      addIfNew(tiles, tile);
  // Codes take more instructions for each byte, which a second block hides.
  if (shape.codes.exists && portable && portable->blocksPerProcessor == 2)
    addIfNew(tiles, portable);
  // One block with a third stage keeps more bytes in flight than two blocks, and leaves half as many splits to merge.
  if (gpu.hasWgmma && portable && use == AttentionUse::Decodes && portable->stages < 3)
    addIfNew(tiles,
             fitAttentionTile(shape, {portable->rowWarps, portable->columnWarps, portable->keys, 3}, stageRoomOn(gpu)));
  addIfNew(tiles, portable);
  addIfNew(tiles, hopper);

  const int64_t largest = stageRoomOn(gpu);
  for (const int64_t columnWarps : {4, 8}) {
    const int64_t rowWarps = std::min(8 / columnWarps, divideUp(shape.groupHeads(), 16));
    const int64_t blocks = use == AttentionUse::Decodes && rowWarps == 1 ? 2 : 1;
    for (const int64_t keys : {16, 32})
      addIfNew(tiles, fitAttentionTile(shape, {rowWarps, columnWarps, keys, 4, blocks}, kPortableRoom));
    if (use != AttentionUse::ShortDecode)
      for (const int64_t keys : {32, 64})
        addIfNew(tiles, fitAttentionTile(shape, {rowWarps, columnWarps, keys, 3}, largest));
  }
  addIfNew(tiles, attentionTileNamed(tuned, shape, gpu));
  return tiles;
}

std::string nameOf(const MatvecTile &tile) {
  return concat("matvec depth_warps=", tile.depthWarps, " ring=", tile.ringRuns);
}

std::string nameOf(const ProductTile &tile) {
  if (const auto *hopper = std::get_if<HopperTile>(&tile))
    return concat("wgmma rows=", hopper->rows(), " consumers=", hopper->consumers, " bands=", hopper->groupBands,
                  hopper->splits > 1 ? concat(" splits=", hopper->splits) : "");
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
    name += concat(nameOfCoding(weight.coding()), "/", weight.group());
  else
    name += "16-bit";
  if (routing)
    return concat(name, ", ", routing.getSlots(), " of ", routing.getMatrices(), " experts");
  return weight.isStack() ? concat(name, ", ", weight.matrices(), " heads") : name;
}

std::string nameOf(const AttentionShape &shape) {
  return concat("attention ", shape.keyWidth, "x", shape.valueWidth, ", ", shape.heads, " heads on ", shape.cachedHeads,
                shape.codes.exists ? ", fp8" : "");
}

} // namespace mlac::cuda
