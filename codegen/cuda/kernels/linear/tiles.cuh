// How the kernels for many tokens cut a linear into tiles, fetch a tile's inputs, and store its results.
#pragma once

#include "linear/epilogue.cuh"
#include "linear/quantised.cuh"

namespace mlac {

/// A token's inputs for one chunk, in 8 pieces of 16 bytes. Piece p of row r lies at p ^ (r % 8), so that the same
/// piece of 8 rows covers all banks. That is also wgmma's 128-byte swizzle.
using InputLine = Words[8];

/// Up to `kRows` items by `kStrips` strips of one matrix. An item is a row of the step, a cached row of a piece of
/// the context, or with experts a (token, slot) pair.
template <const auto &S> struct Tile : ExpertTile {
  using Pointers = PointersOf<S>;
  using Weights = WeightsOf<S>;
  static constexpr bool kRouted = S.slots > 0;
  static constexpr int kRows = S.tile.rows(), kStrips = S.tile.strips(), kChannelTiles = S.channelTiles();
  static_assert(RowsOf<S.input>::kAlign == 8 && kIsSame<typename RowsOf<S.input>::Element, typename Weights::Operand>);

  int firstStrip;

  /// With experts, this and `at` must follow the wait for the kernel before.
  static MLAC_DEVICE int total(const Step &step, const Pointers &pointers) {
    if constexpr (kRouted)
      return pointers.tiles->count * kChannelTiles;
    return ceilDiv(rowCount<S.space>(step), kRows) * kChannelTiles * S.matrices;
  }

  static MLAC_DEVICE Tile at(const Step &step, const Pointers &pointers, unsigned number) {
    if constexpr (kRouted) {
      return {pointers.tiles[1 + number / kChannelTiles], static_cast<int>(number % kChannelTiles * kStrips)};
    } else {
      // Tiles that run at the same time cover a square, whose inputs and weights then stay in the L2 cache.
      constexpr int kSpan = 16, kColumns = kChannelTiles * S.matrices;
      const int rows = rowCount<S.space>(step);
      const int spanStart = number / (kSpan * kColumns) * kSpan;
      const unsigned span = lesser(kSpan, ceilDiv(rows, kRows) - spanStart);
      const unsigned within = number % (kSpan * kColumns);
      const int first = (spanStart + within % span) * kRows;
      const int column = within / span;
      return {{column / kChannelTiles, first, lesser(kRows, rows - first)}, column % kChannelTiles * kStrips};
    }
  }

  /// Rows past the end repeat the last, and so do strips. Their results are dropped.
  MLAC_DEVICE int itemAt(const Pointers &pointers, int row) const {
    const int index = first + lesser(row, count - 1);
    if constexpr (kRouted)
      return pointers.order[index];
    return index;
  }
  MLAC_DEVICE typename Weights::Source locate(const Pointers &pointers, int strip) const {
    const int wanted = firstStrip + strip;
    return Weights::locate(pointers.weights, matrix,
                           Weights::kStrips % kStrips == 0 ? wanted : lesser(wanted, Weights::kStrips - 1));
  }

  static MLAC_DEVICE int rowOf(unsigned item) { return item / greater(S.slots, 1); }
  MLAC_DEVICE int headOf(unsigned item) const { return kRouted ? item % greater(S.slots, 1) : matrix; }
};

/// One thread's share of copying a tile's inputs, `kChunks` at a time, among `kThreads`. Lines past the tile's end
/// keep whatever they hold, which reaches only results that are dropped. Filling them from the last row would have all
/// SMs queue for the same few lines of the L2 cache, which can double a kernel's time.
template <const auto &S, int kRows, int kChunks, int kThreads> class InputFetcher {
public:
  template <class TileType>
  MLAC_DEVICE InputFetcher(const Step &step, const PointersOf<S> &pointers, const TileType &tile, unsigned thread)
      : input(static_cast<const Operand *>(pointers.input)), firstLine(thread / 8), piece(thread % 8),
        rowsLeft(tile.count - static_cast<int>(firstLine % kRows)) {
#pragma unroll
    for (int i = 0; i < kListedRows; ++i) {
      const unsigned item = tile.itemAt(pointers, (firstLine + i * kLinesAtOnce) % kRows);
      const int row = kFromCache ? step.pages[step.pieceStart + item / kPageTokens] * kPageTokens + item % kPageTokens
                                 : tile.rowOf(item);
      offsets[i] = static_cast<unsigned>(RowsOf<S.input>::offset(row, tile.headOf(item)) / 8) + piece;
    }
  }

  MLAC_DEVICE void fetch(InputLine *lines, int firstChunk) const {
#pragma unroll
    for (int first = 0; first < kChunks * kRows; first += kLinesAtOnce) {
      const int chunk = firstChunk + (kChunks == 1 ? 0 : (first + firstLine) / kRows);
      if ((WeightsOf<S>::kChunks % kChunks != 0 && chunk >= WeightsOf<S>::kChunks) ||
          (kChunks * kRows % kLinesAtOnce != 0 && first + firstLine >= kChunks * kRows))
        break;
      const int own = first / kLinesAtOnce % kOwnRows;
      const Words *from = reinterpret_cast<const Words *>(input) + (offsets[own % kListedRows] + 8 * chunk) +
                          own / kListedRows * kLinesAtOnce * (RowsOf<S.input>::kStride / 8);
      Words *to = &lines[firstLine][piece ^ (firstLine + first % 8) % 8];
      const bool exists = own * kLinesAtOnce < rowsLeft;
      if constexpr (S.weights.depth % kChunkDepth == 0) {
        ptx::copyAsync16If(exists, to + 8 * first, from);
      } else if (exists) {
        const int entries = lesser(S.weights.depth - chunk * kChunkDepth - 8 * static_cast<int>(piece), 8);
        ptx::copyAsync16(to + 8 * first, entries > 0 ? static_cast<const void *>(from) : input,
                         2 * greater(entries, 0));
      }
    }
  }

private:
  using Operand = typename RowsOf<S.input>::Element;
  static constexpr bool kFromCache = S.space == RowSpace::Piece;
  static constexpr int kLinesAtOnce = kThreads / 8, kOwnRows = ceilDiv(kRows, kLinesAtOnce);
  /// Rows that follow each other in memory are found from the first.
  static constexpr int kListedRows = kFromCache || S.slots > 0 ? kOwnRows : 1;
  static_assert(kRows % kLinesAtOnce == 0 || kLinesAtOnce % kRows == 0);

  const Operand *input;
  unsigned firstLine, piece;
  int rowsLeft;                       ///< in the tile, from the thread's first on
  unsigned offsets[kListedRows] = {}; ///< in pieces, which reach 64 GiB
};

/// Stores a warp's sums. It is made before the product, so that looking up the items costs no time.
template <const auto &S, int kRows, class TileType> class ResultWriter {
public:
  MLAC_DEVICE ResultWriter(const Step &step, const PointersOf<S> &pointers, const TileType &tile, int lane,
                           int split = 0)
      : step(step), pointers(pointers), tile(tile), lane(lane), split(split) {
#pragma unroll
    for (int i = 0; i < ceilDiv(kRows, kWarpLanes); ++i)
      items[i] = tile.itemAt(pointers, i * kWarpLanes + lane);
  }

  /// `sums` has four values for each of `kOctets`, from `firstOctet` on: two channels of two tokens.
  template <int kOctets, int kLoads = 8>
  MLAC_DEVICE void write(const float *sums, float factor, int strip, int firstOctet) const {
    const int channel = (tile.firstStrip + strip) * kStripChannels + lane / 4 * 2;
    Floats<2> factors = {factor, factor};
    if constexpr (WeightsOf<S>::kHasFactors) {
      const Floats<2> own = WeightsOf<S>::factorsOf(tile.locate(pointers, strip), lane / 4);
      factors = {factor * own.at[0], factor * own.at[1]};
    }
    // A load cannot pass an earlier store, so the loads of a batch go first, and share their latency.
    constexpr int kBatch = commonDivisor(2 * kOctets, kLoads);
#pragma unroll
    for (int first = 0; first < 2 * kOctets; first += kBatch) {
      const auto rowAt = [&](int i) { return 8 * (firstOctet + (first + i) / 2) + lane % 4 * 2 + i % 2; };
      int item[kBatch];
      typename Finisher<S>::Values residual[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        item[i] = TileType::kRouted ? ptx::shuffle(items[(firstOctet + (first + i) / 2) / 4], rowAt(i))
                                    : tile.itemAt(pointers, rowAt(i));
        residual[i] =
            Finisher<S>::loadResidual(pointers, tile.rowOf(item[i]), channel < S.weights.channels ? channel : 0);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        if (const float *pair = sums + (first + i) / 2 * 4 + i % 2;
            rowAt(i) < tile.count && channel < S.weights.channels)
          Finisher<S>::finish(step, pointers, tile.rowOf(item[i]), tile.headOf(item[i]) + split, channel,
                              {pair[0] * factors.at[0], pair[2] * factors.at[1]}, residual[i]);
    }
  }

private:
  const Step &step;
  const PointersOf<S> &pointers;
  const TileType &tile;
  const int lane;
  const int split;                            ///< of K, whose sums stand as a head of the output
  int items[ceilDiv(kRows, kWarpLanes)] = {}; ///< of rows lane, 32 + lane and so on
};

} // namespace mlac
