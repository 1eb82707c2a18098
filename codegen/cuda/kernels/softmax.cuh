// What the attention kernels share: their rows, where keys come from, and the running softmax.
//
// The query heads that share a cached head, of one token after another, are the rows of the tensor cores' tiles. So
// latent attention reads each cached row once for all its heads. A warp takes 16 rows, and a lane has two of them.
#pragma once

#include "common.cuh"

namespace mlac {

/// A block's `kBlockRows` rows of one sequence and cached head, and the keys that it takes in this launch.
template <class C, int kBlockRows> struct QueryTile {
  static constexpr int kGroupHeads = C::kHeads / C::kCachedHeads;

  StepSequence sequence;
  int cachedHead, firstRow;
  int firstKey = 0, endKey = 0;

  /// Rows past the sequence's last count as its last token's.
  MLAC_DEVICE int indexOf(unsigned row) const { return lesser(row / kGroupHeads, sequence.tokens - 1); }
  MLAC_DEVICE bool hasRow(int row) const { return row < sequence.tokens * kGroupHeads; }
  MLAC_DEVICE int positionOf(int row) const { return sequence.context - sequence.tokens + indexOf(row); }
  MLAC_DEVICE int tokenOf(int row) const { return sequence.firstToken + indexOf(row); }
  MLAC_DEVICE int headOf(unsigned row) const { return cachedHead * kGroupHeads + row % kGroupHeads; }
  MLAC_DEVICE int keysInReach() const { return positionOf(firstRow + kBlockRows - 1) + 1; }

  /// The tile for a block of a launch over the prompt chunks. It has no keys if the block has nothing to do.
  static MLAC_DEVICE QueryTile ofPrompts(const Step &step, unsigned block) {
    int index = block / C::kCachedHeads;
    for (int next = step.decodes; next < step.sequences; ++next) {
      const StepSequence sequence = step.sequenceList[next];
      const int count = ceilDiv(sequence.tokens * kGroupHeads, kBlockRows);
      if (index >= count) {
        index -= count;
        continue;
      }
      // The last rows see the most keys, so they start first.
      QueryTile tile = {sequence, static_cast<int>(block % C::kCachedHeads), (count - 1 - index) * kBlockRows};
      tile.endKey = tile.keysInReach();
      if constexpr (C::kExpands) {
        const int pieceKey = (step.pieceStart - sequence.firstPage) * kPageTokens;
        tile.firstKey = greater(pieceKey, 0);
        tile.endKey = lesser(tile.endKey, pieceKey + step.piecePages * kPageTokens);
      }
      return tile;
    }
    return {};
  }
};

/// Where a lane's two rows have their queries, from `firstColumn` on.
template <class C> class QuerySource {
public:
  template <class Tile>
  MLAC_DEVICE QuerySource(const typename C::Pointers &pointers, const Tile &tile, int laneRow, int firstColumn,
                          int lane)
      : firstColumn(firstColumn) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = tile.tokenOf(laneRow + 8 * half);
      const int head = tile.headOf(laneRow + 8 * half);
      own[half] = ptx::settled(C::Query::from(pointers.query, token, head) + firstColumn + lane % 4 * 2);
      if constexpr (C::kExpands)
        shared[half] = ptx::settled(C::SharedQuery::from(pointers.sharedQuery, token, head) + firstColumn -
                                    C::kOwnWidth + lane % 4 * 2);
    }
  }

  /// The A operands of `kSteps` steps of 16 entries.
  template <int kSteps> MLAC_DEVICE void load(unsigned (&query)[kSteps][4]) const {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const BFloat16 *from = own[i % 2];
      if constexpr (C::kExpands)
        from = firstColumn + i / 2 * 8 < C::kOwnWidth ? from : shared[i % 2];
      const unsigned pair =
          firstColumn < C::kKeyWidth - i / 2 * 8 ? *reinterpret_cast<const unsigned *>(from + i / 2 * 8) : 0;
      query[i / 4][i % 4] = C::kScale < 0 ? pair ^ 0x80008000U : pair; // see RunningSoftmax::kFactor
    }
  }

private:
  const BFloat16 *own[2] = {}, *shared[2] = {};
  int firstColumn;
};

/// Where one key and its value lie. An attention that expands has each head's own part of the key, and its value, in
/// the scratch rows of the present piece. Only the part of the key that heads share is still in the cache.
template <class C> struct KeyRow {
  const BFloat16 *cached, *ownKey = nullptr, *value = nullptr;

  template <class Tile>
  MLAC_DEVICE KeyRow(const Step &step, const typename C::Pointers &pointers, const Tile &tile, int page, unsigned key)
      : cached(C::Cache::from(pointers.cache, page * kPageTokens + key % kPageTokens, tile.cachedHead)) {
    if constexpr (C::kExpands) {
      const int row = (tile.sequence.firstPage - step.pieceStart) * kPageTokens + key;
      ownKey = C::Keys::from(pointers.keys, row, tile.cachedHead);
      value = C::Values::from(pointers.values, row, tile.cachedHead);
    }
  }

  /// Entry `base + offset` of the row as model.attention sees it. A constant `base` at a seam picks the source for
  /// free.
  MLAC_DEVICE const BFloat16 *at(int base, int offset) const {
    if constexpr (C::kExpands) {
      const int column = base + offset;
      const int deciding = C::kOwnWidth % 64 == 0 && C::kKeyWidth % 64 == 0 ? base : column;
      return deciding < C::kOwnWidth   ? ownKey + column
             : deciding < C::kKeyWidth ? cached + column - C::kOwnWidth
                                       : value + column - C::kKeyWidth;
    }
    return cached + base + offset;
  }
};

/// A lane's part of a softmax-weighted sum over `kValueOctets` x 8 columns, relative to the highest score so far.
/// Scores and sums are in the tensor cores' order: four for each 8 columns, of which the first two are the first row's.
template <class C, int kValueOctets> struct RunningSoftmax {
  /// Scores stay unscaled until the exponent, where the factor is free. The scale's sign goes into the query.
  static constexpr float kFactor = C::kScale == 0 ? 1e-20F : (C::kScale < 0 ? -C::kScale : C::kScale) * kLog2E;

  float sums[4 * kValueOctets] = {};
  float tops[2] = {-1e30F, -1e30F};
  float totals[2] = {};

  /// Takes a tile of scores, hides the keys after each row, and gives the weights as the A operands of its values.
  template <int kCount, class Tile>
  MLAC_DEVICE void weigh(unsigned (&weights)[kCount / 8][4], float (&scores)[kCount], const Tile &tile, int firstKey,
                         int laneRow, int lane) {
    if (firstKey + 2 * kCount - 1 > tile.positionOf(tile.firstRow)) {
      const int reach[2] = {tile.positionOf(laneRow) - firstKey - lane % 4 * 2,
                            tile.positionOf(laneRow + 8) - firstKey - lane % 4 * 2};
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        scores[i] = i / 4 * 8 + i % 2 > reach[i / 2 % 2] ? -ptx::floatOf(0x7f800000U) : scores[i];
    }
    exponentiate(scores, 0);
    exponentiate(scores, 1);
#pragma unroll
    for (int i = 0; i < kCount; i += 2)
      weights[i / 8][i / 2 % 4] = ptx::roundPair<BFloat16>(scores[i], scores[i + 1]);
  }

  /// Makes all that one of the two rows has summed so far relative to `top`.
  MLAC_DEVICE void raiseTop(int half, float top) {
    const float kept = ptx::exp2((tops[half] - top) * kFactor);
    tops[half] = top;
    totals[half] *= kept;
#pragma unroll
    for (int i = 0; i < 2 * kValueOctets; ++i)
      sums[i / 2 * 4 + 2 * half + i % 2] *= kept;
  }

  /// Stores the lane's results in `locate(row)`, a multiple of `kAlign` elements, and calls `note(row, log2 of the
  /// total weight)` on one lane for each row.
  template <int kAlign, class Tile, class Locate, class Note>
  MLAC_DEVICE void finish(const Tile &tile, int laneRow, int firstColumn, int lane, Locate locate, Note note) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = laneRow + 8 * half;
      float total = totals[half] + ptx::shuffleXor(totals[half], 1);
      total += ptx::shuffleXor(total, 2);
      if (!tile.hasRow(row))
        continue;
      const float factor = ptx::reciprocal(total);
      auto *to = ptx::settled(locate(row) + firstColumn + lane % 4 * 2);
#pragma unroll
      for (int octet = 0; octet < kValueOctets; ++octet)
        if (firstColumn < C::kValueWidth - 8 * octet)
          storeAligned<kAlign>(to + 8 * octet,
                               Floats<2>{sums[4 * octet + 2 * half] * factor, sums[4 * octet + 2 * half + 1] * factor});
      if (firstColumn == 0 && lane % 4 == 0)
        note(row, tops[half] * kFactor + ptx::log2(total));
    }
  }

  /// Goes on from what the piece before left for a prompt's rows, if there was one.
  template <class Tile>
  MLAC_DEVICE void resume(const typename C::Pointers &pointers, const Tile &tile, int laneRow, int firstColumn,
                          int lane) {
    if constexpr (C::kExpands) {
      if (tile.firstKey == 0)
        return;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Offset carried = carriedRow(tile, laneRow + 8 * half);
        tops[half] = static_cast<const float *>(pointers.logSums)[carried] / kFactor;
        totals[half] = lane % 4 == 0 ? 1 : 0;
#pragma unroll
        for (int i = 0; i < 2 * kValueOctets; ++i)
          if (firstColumn + i / 2 * 8 < C::kValueWidth)
            sums[i / 2 * 4 + 2 * half + i % 2] = static_cast<const float *>(
                pointers.partials)[carried * C::kValueWidth + firstColumn + i / 2 * 8 + lane % 4 * 2 + i % 2];
      }
    }
  }

  /// Writes a prompt's results, or leaves them in f32 for the next piece.
  template <class Tile>
  MLAC_DEVICE void finishPrompt(const Step &step, const typename C::Pointers &pointers, const Tile &tile, int laneRow,
                                int firstColumn, int lane) const {
    if constexpr (C::kExpands)
      if (tile.endKey < tile.keysInReach())
        return finish<2>(
            tile, laneRow, firstColumn, lane,
            [&](int row) { return static_cast<float *>(pointers.partials) + carriedRow(tile, row) * C::kValueWidth; },
            [&](int row, float log) { static_cast<float *>(pointers.logSums)[carriedRow(tile, row)] = log; });
    finish<C::Output::kAlign>(
        tile, laneRow, firstColumn, lane,
        [&](int row) { return C::Output::to(pointers.output, step, tile.tokenOf(row), tile.headOf(row)); },
        [](int, float) {});
  }

private:
  template <class Tile> static MLAC_DEVICE Offset carriedRow(const Tile &tile, int row) {
    return Offset{tile.tokenOf(row)} * C::kHeads + tile.headOf(row);
  }

  template <int kCount> MLAC_DEVICE void exponentiate(float (&scores)[kCount], int half) {
    float top = tops[half];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i)
      top = ptx::larger(top, scores[i / 2 * 4 + 2 * half + i % 2]);
    top = ptx::larger(top, ptx::shuffleXor(top, 1));
    top = ptx::larger(top, ptx::shuffleXor(top, 2));
    raiseTop(half, top);
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      float &value = scores[i / 2 * 4 + 2 * half + i % 2];
      value = ptx::exp2(ptx::fma(value, kFactor, -top * kFactor));
      totals[half] += value;
    }
  }
};

} // namespace mlac
