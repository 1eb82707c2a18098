// How the kernels for many tokens cut a linear into tiles, and fetch a tile's inputs.
#pragma once

#include "linear/quantised.cuh"

namespace mlac {

/// A token's inputs for one chunk, in 8 pieces of 16 bytes. Piece p of row r lies at p ^ (r % 8), so that the same
/// piece of 8 rows covers all banks. That is also wgmma's 128-byte swizzle.
using InputLine = Words[8];

/// The B operands of 8 tokens for two steps.
MLAC_DEVICE void loadHalfOctet(unsigned *b, const InputLine *lines, int octet, int half, int lane) {
  const int row = lane % 8;
  ptx::loadMatrices(b, &lines[8 * octet + row][(4 * half + lane / 8) ^ row]);
}

template <int kOctets> MLAC_DEVICE void loadOctets(OctetOperands (&b)[kOctets], const InputLine *lines, int lane) {
#pragma unroll
  for (int i = 0; i < 2 * kOctets; ++i)
    loadHalfOctet(b[i / 2] + 4 * (i % 2), lines, i / 2, i % 2, lane);
}

/// Up to `kRows` items by `kStrips` strips of one matrix. An item is a row of the step, a cached row of a piece of
/// the context, or with experts a (token, slot) pair.
template <const auto &S> struct Tile : ExpertTile {
  using Pointers = PointersOf<S>;
  using Weights = WeightsOf<S>;
  static constexpr bool kRouted = S.slots > 0;
  static constexpr int kRows = S.tile.rows(), kStrips = S.tile.strips(), kChannelTiles = S.channelTiles();
  static_assert(RowsOf<S.input>::kAlign == 8 && kIsSame<typename RowsOf<S.input>::Element, typename Weights::Operand>);

  int firstStrip;

  /// Whether `total` and `at` may come before the wait for the kernel before.
  static constexpr bool kIsKnownEarly = !kRouted || S.tilesSettled;

  /// The first kernel to take a table of tiles releases the next only after its own wait. For later ones, the table has
  /// then settled.
  static MLAC_DEVICE void awaitTable() {
    if constexpr (!kIsKnownEarly)
      ptx::awaitPrevious();
    ptx::releaseNext();
  }

  static MLAC_DEVICE ExpertTile entry(const Pointers &pointers, unsigned index) {
    return S.tilesSettled ? loadFreshRecord(pointers.tiles + index) : pointers.tiles[index];
  }

  static MLAC_DEVICE int total(const Step &step, const Pointers &pointers) {
    if constexpr (kRouted)
      return entry(pointers, 0).count * kChannelTiles;
    return ceilDiv(rowCount<S.space>(step), kRows) * kChannelTiles * S.matrices;
  }

  static MLAC_DEVICE Tile at(const Step &step, const Pointers &pointers, unsigned number) {
    if constexpr (kRouted) {
      return {entry(pointers, 1 + number / kChannelTiles), static_cast<int>(number % kChannelTiles * kStrips)};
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
      return S.tilesSettled ? ptx::loadFresh(pointers.order + index) : pointers.order[index];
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

} // namespace mlac
