// What the attention kernels share: where queries and keys come from, and the running softmax. A warp takes 16 rows,
// and a lane has two of them.
#pragma once

#include "attention/tasks.cuh"
#include "codes.cuh"

namespace mlac {

/// The four sums of one mma.
MLAC_DEVICE float (&fragmentOf(float *sums, int octet))[4] { return *reinterpret_cast<float (*)[4]>(sums + 4 * octet); }

/// Among the four lanes that share a row.
MLAC_DEVICE float largestInQuad(float value) {
  value = ptx::larger(value, ptx::shuffleXor(value, 1));
  return ptx::larger(value, ptx::shuffleXor(value, 2));
}

/// Where a lane's two rows have their queries, from `firstColumn` on.
template <const auto &S> class QuerySource {
public:
  MLAC_DEVICE QuerySource(const PointersOf<S> &pointers, const QueryTile<S> &tile, int laneRow, int firstColumn,
                          int lane)
      : firstColumn(firstColumn) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // Rows that are left out repeat the last, which costs the loads nothing.
      const int row = kUsedRows < QueryTile<S>::kRows ? lesser(laneRow + 8 * half, tile.firstRow + kUsedRows - 1)
                                                      : laneRow + 8 * half;
      const int token = tile.tokenOf(row);
      const int head = tile.headOf(row);
      own[half] = ptx::settled(RowsOf<S.query>::from(pointers.query, token, head) + firstColumn + lane % 4 * 2);
      if constexpr (S.expansion.exists)
        shared[half] = ptx::settled(RowsOf<S.sharedQuery>::from(pointers.sharedQuery, token, head) + firstColumn -
                                    S.expansion.ownWidth + lane % 4 * 2);
    }
  }

  /// The A operands of `kSteps` steps of 16 entries.
  template <int kSteps> MLAC_DEVICE void load(unsigned (&query)[kSteps][4]) const {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const BFloat16 *from = own[i % 2];
      if constexpr (S.expansion.exists)
        from = firstColumn + i / 2 * 8 < S.expansion.ownWidth ? from : shared[i % 2];
      const unsigned pair = i % 2 * 8 < kUsedRows && firstColumn < S.shape.keyWidth - i / 2 * 8
                                ? *reinterpret_cast<const unsigned *>(from + i / 2 * 8)
                                : 0;
      query[i / 4][i % 4] = S.scale < 0 ? pair ^ 0x80008000U : pair; // see RunningSoftmax::kFactor
    }
  }

private:
  static constexpr int kUsedRows = QueryTile<S>::kUsedRows;

  const BFloat16 *own[2] = {}, *shared[2] = {};
  int firstColumn;
};

/// Entry `column` of a row's query.
template <const auto &S>
MLAC_DEVICE const BFloat16 *queryAt(const PointersOf<S> &pointers, const QueryTile<S> &tile, int row, int column) {
  if constexpr (S.expansion.exists)
    if (column >= S.expansion.ownWidth)
      return RowsOf<S.sharedQuery>::from(pointers.sharedQuery, tile.tokenOf(row), tile.headOf(row)) + column -
             S.expansion.ownWidth;
  return RowsOf<S.query>::from(pointers.query, tile.tokenOf(row), tile.headOf(row)) + column;
}

/// Where a key of a token's list lies. Keys past the end repeat the last. A selection may be read only after the wait.
template <const auto &S>
MLAC_DEVICE const BFloat16 *listedRow(const Step &step, const PointersOf<S> &pointers, const QueryTile<S> &tile,
                                      int key) {
  key = lesser(key, tile.endKey - 1);
  if constexpr (S.list.recent > 0)
    if (key < tile.recent.keys)
      return RowsOf<S.recent>::from(
          pointers.recent, cacheSlot<1>(step, tile.recent.firstPage, tile.recent.firstPosition + key), tile.cachedHead);
  const int own = key - tile.recent.keys;
  const int slot = S.list.selected > 0 ? pointers.selection[Offset{tile.sequence.firstToken} * S.list.selected + own]
                                       : cacheSlot<greater(S.list.tokensPerRow, 1)>(step, tile.sequence.firstPage, own);
  return RowsOf<S.cache>::from(pointers.cache, slot, tile.cachedHead);
}

/// Where one key and its value lie. An attention that expands has each head's own part of the key, and its value, in
/// the scratch rows of the present piece. Only the part of the key that heads share is still in the cache.
template <const auto &S> struct KeyRow {
  const BFloat16 *cached, *ownKey = nullptr, *value = nullptr;

  /// The `own`-th of the page that starts at the key `pageKey`.
  MLAC_DEVICE KeyRow(const Step &step, const PointersOf<S> &pointers, const QueryTile<S> &tile, int page, int pageKey,
                     int own)
      : cached(S.list.exists ? listedRow<S>(step, pointers, tile, pageKey + own)
                             : RowsOf<S.cache>::from(pointers.cache, page * kPageTokens + own, tile.cachedHead)) {
    if constexpr (S.expansion.exists) {
      const int row = (tile.sequence.firstPage - step.pieceStart) * kPageTokens + pageKey + own;
      ownKey = RowsOf<S.keys>::from(pointers.keys, row, tile.cachedHead);
      value = RowsOf<S.values>::from(pointers.values, row, tile.cachedHead);
      if constexpr (S.expansion.isDecoded)
        cached = RowsOf<S.cache>::from(pointers.cache, row, tile.cachedHead);
    }
  }

  /// Entry `base + offset` of the row as model.attention sees it. A constant `base` at a seam picks the source for
  /// free.
  MLAC_DEVICE const BFloat16 *at(int base, int offset) const {
    if constexpr (S.expansion.exists) {
      const int column = base + offset;
      const int deciding = S.expansion.ownWidth % 64 == 0 && S.shape.keyWidth % 64 == 0 ? base : column;
      return deciding < S.expansion.ownWidth ? ownKey + column
             : deciding < S.shape.keyWidth   ? cached + column - S.expansion.ownWidth
                                             : value + column - S.shape.keyWidth;
    }
    return cached + base + offset;
  }
};

/// A lane's part of a softmax-weighted sum over `kValueOctets` x 8 columns, relative to the highest score so far.
/// Scores and sums are in the tensor cores' order: four for each 8 columns, of which the first two are the first row's.
template <const auto &S, int kValueOctets> struct RunningSoftmax {
  using Tile = QueryTile<S>;
  /// Scores stay unscaled until the exponent, where the factor is free. The scale's sign goes into the query.
  static constexpr float kFactor = S.scale == 0 ? 1e-20F : (S.scale < 0 ? -S.scale : S.scale) * kLog2E;
  static constexpr float kNoTop = -1e30F;
  static constexpr int kHalves = Tile::kUsedRows > 8 ? 2 : 1; ///< the lane's rows that count

  float sums[4 * kValueOctets] = {};
  float tops[2] = {kNoTop, kNoTop};
  float totals[2] = {};

  /// Takes a tile of scores, and gives the weights as the A operands of its values.
  template <int kCount>
  MLAC_DEVICE void weigh(unsigned (&weights)[kCount / 8][4], float (&scores)[kCount], const Tile &tile, int firstKey,
                         int laneRow, int lane) {
    rescale(exponentiate(scores, tile, firstKey, laneRow, lane));
    round(weights, scores);
  }

  // The three parts of `weigh`, for a kernel that does other work between them.

  /// Turns the scores into weights. It returns what each row's `sums` must be multiplied by to match them.
  template <int kCount>
  MLAC_DEVICE Floats<2> exponentiate(float (&scores)[kCount], const Tile &tile, int firstKey, int laneRow, int lane) {
    hideKeys(scores, tile, firstKey, laneRow, lane);
    return {exponentiate(scores, 0), kHalves == 2 ? exponentiate(scores, 1) : 1};
  }

  MLAC_DEVICE void rescale(const Floats<2> &kept) {
#pragma unroll
    for (int i = 0; i < 4 * kValueOctets; ++i)
      sums[i] *= kept.at[i / 2 % 2];
  }

  template <int kCount>
  static MLAC_DEVICE void round(unsigned (&weights)[kCount / 8][4], const float (&scores)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2)
      weights[i / 8][i / 2 % 4] = ptx::roundPair<BFloat16>(scores[i], scores[i + 1]);
  }

  /// Those that a row does not see. Only a tile of more than a page can pass the end of a split.
  template <int kCount>
  static MLAC_DEVICE void hideKeys(float (&scores)[kCount], const Tile &tile, int firstKey, int laneRow, int lane) {
    const auto lastSeenAt = [&](int position) {
      return 2 * kCount > kPageTokens ? lesser(position, tile.endKey - 1) : position;
    };
    if (firstKey + 2 * kCount - 1 <= lastSeenAt(tile.positionOf(tile.firstRow)) &&
        (S.shape.window == 0 || firstKey + S.shape.window >= tile.keysInReach()))
      return;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int position = tile.positionOf(laneRow + 8 * half);
      const int last = lastSeenAt(position) - firstKey - lane % 4 * 2;
      const int lastBeforeWindow = position - S.shape.window - firstKey - lane % 4 * 2;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i)
        if (const int key = i / 2 * 8 + i % 2; key > last || (S.shape.window > 0 && key <= lastBeforeWindow))
          scores[i / 2 * 4 + 2 * half + i % 2] = -ptx::floatOf(0x7f800000U);
    }
  }

  /// Makes one of the two rows' total relative to `top`, and returns the factor for that.
  MLAC_DEVICE float raiseTop(int half, float top) {
    const float kept = ptx::exp2((tops[half] - top) * kFactor);
    tops[half] = top;
    totals[half] *= kept;
    return kept;
  }

  /// Stores the lane's results in `locate(row)`, a multiple of `kAlign` elements, and calls `note(row, log2 of the
  /// total weight)` on one lane for each row.
  template <int kAlign, class Locate, class Note>
  MLAC_DEVICE void finish(const Tile &tile, const LanePlace &place, Locate locate, Note note) const {
    const auto [laneRow, firstColumn, lane] = place;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int row = laneRow + 8 * half;
      float total = totals[half] + ptx::shuffleXor(totals[half], 1);
      total += ptx::shuffleXor(total, 2);
      if (!tile.hasRow(row))
        continue;
      const float factor = S.gangs.exists && total == 0 ? 0 : ptx::reciprocal(total); // a row may see none of a split
      if constexpr (S.shape.codes.exists && !S.tile.usesWgmma) {
        storeNeighbours<kAlign>(locate(row), firstColumn + lane % 4 * 4 - S.shape.valueOffset % 16, half, factor);
      } else {
        auto *to = ptx::settled(locate(row) + firstColumn + lane % 4 * 2);
#pragma unroll
        for (int octet = 0; octet < kValueOctets; ++octet)
          if (firstColumn < S.shape.valueWidth - 8 * octet)
            storeAligned<kAlign>(to + 8 * octet, Floats<2>{sums[4 * octet + 2 * half] * factor,
                                                           sums[4 * octet + 2 * half + 1] * factor});
      }
      if (firstColumn == 0 && lane % 4 == 0)
        note(row, tops[half] * kFactor + ptx::log2(total));
    }
  }

  /// Starts with the sinks, as a key without a value, or from what the piece before left for a prompt's rows.
  MLAC_DEVICE void resume(const PointersOf<S> &pointers, const Tile &tile, const LanePlace &place) {
    if constexpr (S.list.hasSinks) {
      if (tile.firstKey != 0)
        return;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        tops[half] = pointers.sinks[tile.headOf(place.row + 8 * half)] * (kLog2E / kFactor);
        totals[half] = place.lane % 4 == 0 ? 1 : 0;
      }
    }
    if constexpr (S.expansion.exists) {
      if (tile.firstKey == 0)
        return;
      const auto [laneRow, firstColumn, lane] = place;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Offset carried = tile.carriedRow(laneRow + 8 * half);
        tops[half] = pointers.logSums[carried] / kFactor;
        totals[half] = lane % 4 == 0 ? 1 : 0;
#pragma unroll
        for (int i = 0; i < 2 * kValueOctets; ++i)
          if (firstColumn + i / 2 * 8 < S.shape.valueWidth)
            sums[i / 2 * 4 + 2 * half + i % 2] =
                pointers.partials[carried * S.shape.valueWidth + firstColumn + i / 2 * 8 + lane % 4 * 2 + i % 2];
      }
    }
  }

private:
  /// For the sums of CodeProducts, where one octet has the even ones of 16 columns and the next the odd ones.
  template <int kAlign, class T> MLAC_DEVICE void storeNeighbours(T *row, int first, int half, float factor) const {
#pragma unroll
    for (int i = 0; i < kValueOctets; ++i)
      if (const int column = first + i / 2 * 16 + i % 2 * 2, sum = i / 2 * 8 + 2 * half + i % 2;
          column >= 0 && column < S.shape.valueWidth)
        storeAligned<kAlign>(row + column, Floats<2>{sums[sum] * factor, sums[sum + 4] * factor});
  }

  template <int kCount> MLAC_DEVICE float exponentiate(float (&scores)[kCount], int half) {
    float top = tops[half];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i)
      top = ptx::larger(top, scores[i / 2 * 4 + 2 * half + i % 2]);
    top = largestInQuad(top);
    const float kept = raiseTop(half, top);
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      float &value = scores[i / 2 * 4 + 2 * half + i % 2];
      value = ptx::exp2(ptx::fma(value, kFactor, -top * kFactor));
      totals[half] += value;
    }
    return kept;
  }
};

} // namespace mlac
