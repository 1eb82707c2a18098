// The portable attention kernel, for any widths.
//
// A latent is too wide for one warp's registers, so several warps can share their 16 rows: each multiplies a part of
// the key, they add their scores through shared memory, and each then weighs a part of the value.
#pragma once

#include "attention/code_products.cuh"

namespace mlac {

template <const auto &S> class MmaAttention {
public:
  static constexpr int kKeyOctets = S.tile.keys / 8;
  static constexpr int kKeySteps = ceilDiv(S.shape.keyWidth, 16), kValueSteps = S.shape.valueSteps();
  static constexpr int kWarpKeySteps = ceilDiv(kKeySteps, S.tile.columnWarps),
                       kWarpValueSteps = ceilDiv(kValueSteps, S.tile.columnWarps);
  // A cached row in pieces of 16 bytes: those that it has, and those that whole steps of 16 entries read.
  static constexpr int kReadPieces = AttentionTile::readPieces(S.shape);
  static constexpr int kStoredPieces =
      S.shape.codes.exists ? kReadPieces : greater(S.shape.keyWidth, S.shape.valueOffset + S.shape.valueWidth) / 8;
  static_assert(kPageTokens % S.tile.keys == 0, "a stage lies within a page");

  using Stage = Vector<unsigned, 4>[S.tile.keys][AttentionTile::pitch(S.shape)];
  struct Shared {
    Stage stages[S.tile.stages];
    Floats<4> scores[greater(S.tile.scoreBytes() / sizeof(Floats<4>[kWarpLanes]), 1)][kWarpLanes];
  };
  static_assert(sizeof(Stage) == S.tile.stageBytes(S.shape));

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    ptx::releaseNext();
    TasksOf<S> tasks(step, pointers, place);
    if (!tasks.exists())
      return tasks.leave();
#pragma unroll 1
    while (true) {
      MmaAttention attention(step, place, pointers, shared, tasks.tile);
      attention.attend();
      tasks.finish(attention.softmax, {attention.laneRow, attention.firstColumn, place.lane});
      tasks.advance();
      if (!tasks.exists())
        return;
      ptx::syncBlock();
    }
  }

private:
  using Tile = QueryTile<S>;
  using Scores = float[4 * kKeyOctets];
  using Fragment = float[4];
  using Codes = CodeProducts<S, kWarpKeySteps, kWarpValueSteps>;
  /// Whether a stage lies in the cache just as it does here.
  static constexpr bool kIsOneRun = S.shape.codes.exists && !S.list.exists && !S.expansion.exists &&
                                    S.cache.stride == 8 * kReadPieces && kReadPieces == AttentionTile::pitch(S.shape);

  MLAC_DEVICE MmaAttention(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared,
                           const Tile &tile)
      : step(step), place(place), pointers(pointers), shared(shared), tile(tile),
        columnWarp(place.warp % S.tile.columnWarps),
        laneRow(tile.firstRow + place.warp / S.tile.columnWarps * 16 + place.lane / 4),
        firstColumn(columnWarp * 16 * kWarpValueSteps) {}

  MLAC_DEVICE void attend() {
    // What earlier steps cached can be fetched while the kernel before still writes this step's rows.
    // A list is not known until then.
    const int oldKeys = S.expansion.exists ? 0 : tile.sequence.context - tile.sequence.tokens;
    int firstPages[S.tile.stages];
#pragma unroll
    for (int i = 0; i < S.tile.stages; ++i) {
      firstPages[i] = pageOf(tile.firstKey + i * S.tile.keys);
      if constexpr (!S.list.exists)
        fetch(shared.stages[i], tile.firstKey + i * S.tile.keys, firstPages[i],
              [&](int key) { return key < oldKeys || key >= tile.endKey; });
    }
    Codes codes(columnWarp, place.lane, // if the cache holds them
                reinterpret_cast<typename Codes::Exchange *>(shared.scores) + (place.warp - columnWarp) * Codes::kRuns);
    const QuerySource<S> queries(pointers, tile, laneRow, columnWarp * 16 * kWarpKeySteps, place.lane);
    ptx::awaitPrevious();
    if constexpr (S.shape.codes.exists)
      codes.loadQuery(pointers, tile, laneRow);
    else
      queries.load(query);
#pragma unroll
    for (int i = 0; i < S.tile.stages; ++i) {
      if (S.list.exists || tile.firstKey + (i + 1) * S.tile.keys > oldKeys)
        fetch(shared.stages[i], tile.firstKey + i * S.tile.keys, firstPages[i],
              [&](int key) { return S.list.exists || (key >= oldKeys && key < tile.endKey); });
      ptx::commitCopies();
    }
    softmax.resume(pointers, tile, {laneRow, firstColumn, place.lane});

#pragma unroll 1
    for (int key = tile.firstKey, i = 0; key < tile.endKey;
         key += S.tile.keys, i = i + 1 == S.tile.stages ? 0 : i + 1) {
      const int nextKey = key + S.tile.stages * S.tile.keys;
      const int nextPage = pageOf(nextKey);
      ptx::awaitCopies<S.tile.stages - 1>();
      ptx::syncBlock();
      if constexpr (S.shape.codes.exists) {
        codes.attend(softmax, shared.stages[i], tile, key, laneRow);
      } else {
        Scores scores = {};
        unsigned weights[kKeyOctets / 2][4];
        score(scores, shared.stages[i]);
        softmax.weigh(weights, scores, tile, key, laneRow, place.lane);
        addValues(weights, shared.stages[i]);
      }
      if (nextKey < tile.endKey)
        ptx::syncBlock();
      fetch(shared.stages[i], nextKey, nextPage, [](int) { return true; });
      ptx::commitCopies();
    }
    if constexpr (S.shape.codes.exists)
      codes.finish(softmax);
  }

  /// Of the row `row + rowsOn`, of which the second is a multiple of 8.
  static MLAC_DEVICE auto &pieceOf(auto &stage, int row, int piece, int rowsOn = 0) {
    return stage[row + rowsOn][S.shape.codes.exists ? piece : piece ^ (row & 7)];
  }

  MLAC_DEVICE int pageOf(int key) const {
    return S.list.exists ? 0 : step.pages[tile.sequence.firstPage + lesser(key, tile.endKey - 1) / kPageTokens];
  }

  /// Keys past the end become zeros, since their weight of 0 would not cancel a NaN in an unused slot.
  template <class Wanted> MLAC_DEVICE void fetch(Stage &to, int firstKey, int page, Wanted wanted) const {
    if (firstKey >= tile.endKey)
      return;
    if constexpr (kIsOneRun)
      return fetchRun(to, firstKey, page, wanted);
#pragma unroll
    for (int first = 0; first < S.tile.keys; first += S.threads() / 8) {
      const int row = first + place.thread / 8;
      const int key = firstKey + row;
      if (row >= S.tile.keys || !wanted(key))
        continue;
      const KeyRow<S> from(step, pointers, tile, page, key & -kPageTokens, key & (kPageTokens - 1));
      // Only a gang's own members read the same keys, and at the same time.
      const ptx::NearbyCopies<S.gangs.exists> copies{&pieceOf(to, row, place.thread % 8)};
#pragma unroll
      for (int start = 0; start < kReadPieces; start += 8)
        if (const int piece = start + place.thread % 8; start + 8 <= kReadPieces || piece < kReadPieces) {
          const bool isStored = start + 8 <= kStoredPieces || piece < kStoredPieces;
          copies.copy16(16 * start, isStored ? from.at(8 * start, place.thread % 8 * 8) : from.cached,
                        isStored && key < tile.endKey ? 16 : 0);
        }
    }
  }

  /// Each copy of a warp then takes whole lines of 128 bytes on both sides, which is faster.
  template <class Wanted> MLAC_DEVICE void fetchRun(Stage &to, int firstKey, int page, Wanted wanted) const {
    constexpr int kPieces = S.tile.keys * kReadPieces;
    const BFloat16 *from =
        RowsOf<S.cache>::from(pointers.cache, page * kPageTokens + (firstKey & (kPageTokens - 1))) + 8 * place.thread;
    const int piecesLeft = (tile.endKey - firstKey) * kReadPieces - place.thread;
    const ptx::NearbyCopies<S.gangs.exists> copies{reinterpret_cast<Vector<unsigned, 4> *>(to) + place.thread};
#pragma unroll
    for (int done = 0; done < kPieces; done += S.threads())
      if (const unsigned piece = done + place.thread;
          (done + S.threads() <= kPieces || piece < kPieces) && wanted(firstKey + piece / kReadPieces))
        copies.copy16(16 * done, from + 8 * done, done < piecesLeft ? 16 : 0);
  }

  MLAC_DEVICE void score(Scores &scores, const Stage &stage) const {
#pragma unroll
    for (int i = 0; i < kWarpKeySteps; ++i) {
      const int keyStep = columnWarp * kWarpKeySteps + i;
      if (kKeySteps % S.tile.columnWarps != 0 && keyStep >= kKeySteps)
        break;
#pragma unroll
      for (int octet = 0; octet < kKeyOctets; octet += 2) {
        unsigned keys[4];
        ptx::loadMatrices(
            keys, &pieceOf(stage, place.lane / 16 * 8 + place.lane % 8, 2 * keyStep + place.lane / 8 % 2, 8 * octet));
        ptx::mma<BFloat16>(fragmentOf(scores, octet), query[i], keys[0], keys[1]);
        ptx::mma<BFloat16>(fragmentOf(scores, octet + 1), query[i], keys[2], keys[3]);
      }
    }
    if constexpr (S.tile.columnWarps > 1)
      addAcrossWarps(scores);
  }

  /// Each warp adds all parts in the same order, so they agree to the bit.
  MLAC_DEVICE void addAcrossWarps(Scores &scores) const {
#pragma unroll
    for (int octet = 0; octet < kKeyOctets; ++octet) {
      const Fragment &mine = fragmentOf(scores, octet);
      shared.scores[place.warp * kKeyOctets + octet][place.lane] = {mine[0], mine[1], mine[2], mine[3]};
    }
    ptx::syncBlock();
#pragma unroll
    for (int i = 0; i < S.tile.columnWarps * kKeyOctets; ++i) {
      const Floats<4> part = shared.scores[(place.warp - columnWarp) * kKeyOctets + i][place.lane];
      Fragment &total = fragmentOf(scores, i % kKeyOctets);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        total[j] = i < kKeyOctets ? part.at[j] : total[j] + part.at[j];
    }
  }

  MLAC_DEVICE void addValues(const unsigned (&weights)[kKeyOctets / 2][4], const Stage &stage) {
#pragma unroll
    for (int keyStep = 0; keyStep < kKeyOctets / 2; ++keyStep)
#pragma unroll
      for (int i = 0; i < kWarpValueSteps; ++i) {
        const int valueStep = columnWarp * kWarpValueSteps + i;
        if (kValueSteps % S.tile.columnWarps != 0 && valueStep >= kValueSteps)
          break;
        unsigned values[4];
        ptx::loadMatricesTransposed(
            values,
            &pieceOf(stage, place.lane % 16, S.shape.valueOffset / 8 + 2 * valueStep + place.lane / 16, 16 * keyStep));
        ptx::mma<BFloat16>(fragmentOf(softmax.sums, 2 * i), weights[keyStep], values[0], values[1]);
        ptx::mma<BFloat16>(fragmentOf(softmax.sums, 2 * i + 1), weights[keyStep], values[2], values[3]);
      }
  }

  const Step &step;
  const Place &place;
  const PointersOf<S> &pointers;
  Shared &shared;
  const Tile tile;
  const int columnWarp;
  const int laneRow;     ///< the lane's other row is 8 further on
  const int firstColumn; ///< of the warp's part of the value
  unsigned query[kWarpKeySteps][4] = {};
  RunningSoftmax<S, 2 * kWarpValueSteps> softmax;
};

} // namespace mlac
