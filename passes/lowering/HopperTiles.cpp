#include "passes/lowering/HopperTiles.h"

#include "support/Units.h"

using namespace mlac::model;
using namespace mlac::specs;

namespace mlac::cuda {
namespace {

bool hasFewTokens(const HopperTile &tile) { return tile.rows() <= HopperTile::kFewTokens; }

/// An SM's nanoseconds for one band of one chunk: those of the tensor cores, and those of making the operands, which
/// hardly overlap.
double bandTime(const ProductShape &product, const HopperTile &tile, double tokens) {
  const WeightFormat format = formatOf(product.weight);
  const double unpacking = format.bits == 8 ? 1.5 : 1;
  if (product.takesBytes)
    return 0.5 * tokens;
  if (hasFewTokens(tile))
    return 1.65 * tokens + 12 * unpacking;
  if (tile.scalesSums(format))
    return 0.93 * tokens + 24 * unpacking;
  return format.kind == WeightKind::Dense ? tokens + 6 : 1.04 * tokens;
}

/// In nanoseconds. The constants are fitted to 400 timings of 12 shapes on an H200, and miss them by 8% on average.
double estimateTime(const ProductShape &product, const HopperTile &tile, int64_t rows) {
  constexpr int64_t kProcessors = 132;
  constexpr double kForEachLaunch = 1900, kForEachChunk = 85, kForEachResultLine = 7.7, kForASum = 1300;
  constexpr double kBytesOfAll = 4000, kBytesOfOne = 100; // in a nanosecond
  const WeightFormat format = formatOf(product.weight);
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const int64_t matrices = product.weight.matrices();
  const int64_t shares = ceilDiv(rows, tile.rows()) * matrices * ceilDiv(format.strips(), tile.strips()) * tile.splits;
  const double tokens = real(std::min(tile.rows(), padTo(rows, tile.narrowest())));
  const double bands = real(tile.consumers * tile.groupBands);
  const double chunkBytes =
      real(tile.strips() * format.chunkBytes()) + tokens * real(product.takesBytes ? kChunkDepth : kLineBytes);
  const double chunkTime = std::max(bands * bandTime(product, tile, tokens) + kForEachChunk, chunkBytes / kBytesOfOne);
  const double products =
      real(ceilDiv(shares, kProcessors)) *
      (chunkTime * real(ceilDiv(format.chunks(), tile.splits)) + kForEachResultLine * tokens * bands);
  const double reads = real(matrices * format.strips() * format.chunks() * format.chunkBytes()) / kBytesOfAll;
  const double sum = tile.splits == 1 ? 0 : kForASum + real(4 * rows * format.channels * tile.splits) / kBytesOfAll;
  return kForEachLaunch + std::max(products, reads) + 0.2 * std::min(products, reads) + sum;
}

/// A wait costs as much as a chunk's product with a few rows, so several chunks share one.
int64_t stageChunksFor(const ProductShape &product, const HopperTile &tile) {
  const WeightFormat format = formatOf(product.weight);
  if (product.takesBytes)
    return 2;
  if (format.kind == WeightKind::Dense || tile.rows() > 128)
    return 1;
  const bool isLight = format.bits == 4 && (product.routing ? tile.rows() == 8 && tile.groupBands == 1
                                                            : tile.rows() <= 64 && tile.consumers <= 3);
  return std::gcd(format.chunks(), isLight && format.chunks() >= 16 * tile.splits ? 4 : 2);
}

// Each shape below is {rows, consumers, bands for each}.

/// The tile holds most experts' rows, which vary about their mean.
HopperTile likeliestForExperts(const ProductShape &product) {
  const int64_t rows = product.matrixRows();
  if (product.takesBytes)
    return rows <= 40 ? HopperTile{64, 2, 1} : rows <= 128 ? HopperTile{128, 2, 1} : HopperTile{128, 2, 2};
  const bool isInt4 = product.weight.hasCoding(Coding::Int4);
  // A single band makes the shortest tiles, and so the shortest tail, but pays only with four chunks in a stage.
  if (const HopperTile single = {8, 1, 1}; isInt4 && rows <= 4)
    return stageChunksFor(product, single) == 4 ? single : HopperTile{8, 2, 2};
  if (rows < 16)
    return {16, 1, 2};
  return rows <= 56 ? HopperTile{64, product.weight.hasCoding(Coding::Fp8) ? 3 : 4, 1} : HopperTile{128, 2, 2};
}

std::vector<HopperTile> shapesFor(const ProductShape &product) {
  const int64_t rows = product.matrixRows();
  if (product.routing && rows < 16)
    return {likeliestForExperts(product), {8, 1, 1}, {8, 1, 2}, {8, 2, 2}, {16, 1, 2}, {32, 4, 1}};
  if (product.routing)
    return {likeliestForExperts(product), {32, 4, 1}, {64, 4, 1}, {64, 2, 2}, {128, 2, 1}, {128, 2, 2}, {128, 3, 1}};
  if (rows <= HopperTile::kFewTokens && !product.takesBytes)
    return {{16, 2, 1}, {16, 3, 1}, {16, 4, 1}, {16, 5, 1}};
  return {{64, 1, 1},  {64, 2, 1},  {64, 3, 1},  {64, 4, 1}, {128, 1, 1},
          {128, 2, 1}, {128, 3, 1}, {128, 2, 2}, {256, 2, 1}};
}

/// A consumer has registers for 128 sums where there are two, for 64 where there are three, and for 32 where there are
/// four. The products of bytes take as many again as one band's sums.
bool fitsRegisters(const ProductShape &product, const HopperTile &tile) {
  const int64_t sums = tile.rows() * tile.groupBands / 2;
  if (tile.consumers > 4)
    return hasFewTokens(tile) && tile.groupBands == 1 && product.weight.hasCoding(Coding::Int4);
  if (product.takesBytes && (tile.rows() > 128 || (tile.consumers > 2 && (sums > 32 || tile.consumers > 3))))
    return false;
  // Four consumers have none for a split's bounds.
  return sums <= (tile.consumers <= 2 ? 128 : 256 >> (tile.consumers - 1)) &&
         (tile.consumers < 4 || tile.splits == 1 || sums < 32);
}

/// Experts' small tiles are short, so other blocks work while one starts or stores.
int64_t blocksPerSmFor(const ProductShape &product, const HopperTile &tile) {
  if (!product.routing || !hasFewTokens(tile))
    return 1;
  const bool isLightest = tile.rows() == 8 && product.weight.hasCoding(Coding::Int4);
  return std::max<int64_t>((isLightest ? 4 : 3) - tile.consumers, 1);
}

} // namespace

bool canTakeBytes(Tensor weight) {
  constexpr int64_t kDepths = RoundRowsSpec::kDepthMultiple;
  return weight.hasCoding(Coding::Fp8) && weight.columns() % kDepths == 0 && weight.group() % kDepths == 0 &&
         weight.columns() <= RoundRowsSpec::kMaxWidth;
}

std::vector<HopperTile> hopperCandidates(const ProductShape &product, const Architecture &gpu) {
  // Where a program serves a wide range of steps, the small ones count as much as the large.
  const int64_t most = product.maxRows;
  const int64_t fewest = most <= 128 || most > 1024 ? std::max<int64_t>(most / 4, 1) : most;
  const auto cost = [&](const HopperTile &tile) {
    double times = 1;
    for (int64_t rows = most; rows >= fewest; rows /= 2)
      times *= estimateTime(product, tile, rows);
    return times;
  };
  std::vector<HopperTile> tiles;
  for (HopperTile shape : shapesFor(product)) {
    // Each shape stands once, with the splits that suit it best.
    std::optional<HopperTile> best;
    for (; shape.splits <= kMaxSplits; ++shape.splits)
      if (const auto tile = fitHopperTile(product, shape, gpu); tile && (!best || cost(*tile) < cost(*best)))
        best = tile;
    if (best && !llvm::is_contained(tiles, *best))
      tiles.push_back(*best);
  }
  if (!product.routing)
    std::ranges::sort(tiles, {},
                      [&](const HopperTile &tile) { return std::tuple(cost(tile), tile.rows(), tile.consumers); });
  return tiles;
}

bool suitsHopperKernel(const ProductShape &product) {
  const Tensor weight = product.weight;
  const int64_t rows = product.matrixRows();
  if (product.takesBytes || rows > (product.routing ? 15 : 128))
    return true;
  // With few rows the portable kernel reads 16-bit weights as fast as they come. Small groups take too many registers.
  if (rows <= 16 && (!weight.isQuantised() || weight.group() % 16 != 0))
    return false;
  // It needs enough weights, and enough depth, to pay for its start and for a sum of splits.
  return product.routing ||
         (weight.getNumElements() >= (rows <= 16 ? 10'000'000 : 4'000'000) && weight.columns() >= 1024);
}

std::optional<HopperTile> fitHopperTile(const ProductShape &product, HopperTile tile, const Architecture &gpu) {
  const WeightFormat format = formatOf(product.weight);
  // Each width is code of its own, which pays only where few tiles are full.
  tile.narrows = product.routing || product.maxRows <= 1024;
  if (!fitsRegisters(product, tile) || (product.takesBytes && hasFewTokens(tile)))
    return std::nullopt;
  tile.blocksPerSm = blocksPerSmFor(product, tile);
  const int64_t room = (gpu.sharedBytes + kKiB) / tile.blocksPerSm - 2 * kKiB;
  tile.stageChunks = stageChunksFor(product, tile);
  while (!product.takesBytes && tile.stageChunks > 1 && 4 * tile.stageBytes(format, false) > room)
    tile.stageChunks /= 2;
  if (tile.splits > 1 && (product.weight.isStack() || product.maxRows > 1024 || format.channels % 4 != 0 ||
                          format.chunks() < 2 * tile.splits))
    return std::nullopt;
  // A small stage is soon consumed, so more of them must be in flight. Taking over half of its room also keeps a
  // further block off the SM.
  const int64_t stageBytes = tile.stageBytes(format, product.takesBytes);
  const int64_t wanted = tile.blocksPerSm > 1 ? room : 115 * kKiB;
  tile.stages = std::min(room / stageBytes, std::max<int64_t>(ceilDiv(wanted, stageBytes), 6));
  // More would hold up the small kernel before a dense product. Before that of experts, the memory is busy anyway.
  tile.earlyStages = product.routing ? 4 : 2;
  return tile.stages >= 3 ? std::optional(tile) : std::nullopt;
}

} // namespace mlac::cuda
