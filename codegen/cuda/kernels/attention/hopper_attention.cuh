// Attention for many rows on sm_90a, where a key and a value lie apart, and each is a multiple of 64 wide.
//
// Two consumers take 64 rows each. A consumer sends the next keys' scores and the last keys' values to the tensor cores
// together, and works out the softmax while the values are still being added. The two take turns at sending, so that
// one's softmax runs beside the other's products. FlashAttention 3 describes both overlaps.
#pragma once

#include "attention/group_products.cuh"

namespace mlac {

template <const auto &S> struct HopperAttention {
  using Pointers = PointersOf<S>;
  static constexpr int kKeys = S.tile.keys, kPages = kKeys / kPageTokens;
  static constexpr int kKeyPanels = S.shape.keyWidth / 64, kValuePanels = S.shape.valueWidth / 64;
  static_assert(S.shape.keyWidth % 64 == 0 && S.shape.valueWidth % 64 == 0 && S.shape.valueOffset == S.shape.keyWidth);
  static_assert(S.tile.rowWarps == 2 * kGroupWarps);

  template <int kPanels> struct alignas(1024) Stage {
    Panel panels[kPanels][kPages];
  };
  using KeyRing = Ring<Stage<kKeyPanels>, S.tile.stages>;
  using ValueRing = Ring<Stage<kValuePanels>, S.tile.stages>;
  struct Shared {
    Panel queries[2][kKeyPanels];
    KeyRing keys;
    ValueRing values;
    QueryRing queryTurns;
  };
  static_assert(sizeof(Shared) == S.tile.groupBytes(S.shape));

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    ptx::releaseNext();
    TasksOf<S> tasks(step, pointers, place);
    if (!tasks.exists())
      return tasks.leave();
    if (place.thread == 0) {
      shared.keys.open(2);
      shared.values.open(2);
      shared.queryTurns.open(2);
    }
    ptx::syncBlock();
    ptx::awaitPrevious();
    Cursors cursors = {{shared.keys}, {shared.values}, {shared.queryTurns}};
    takeRoles<2>(
        place,
        [&] {
          for (; tasks.exists(); tasks.advance())
            produce(step, pointers, tasks.tile, place.thread % kGroupThreads, shared, cursors);
        },
        [&](int group) {
          takeTurns(group, [&] {
            for (; tasks.exists(); tasks.advance())
              consume(place, pointers, tasks, group, shared, cursors);
          });
        });
  }

private:
  using Tile = QueryTile<S>;
  using Softmax = RunningSoftmax<S, S.shape.valueWidth / 8>;
  struct Cursors {
    typename KeyRing::Cursor keys;
    typename ValueRing::Cursor values;
    QueryRing::Cursor queries;
  };
  /// A thread copies one piece of every so many rows.
  static constexpr int kRowsAtOnce = kGroupThreads / 8;

  static MLAC_DEVICE void produce(const Step &step, const Pointers &pointers, const Tile &tile, int thread,
                                  Shared &shared, Cursors &cursors) {
    const int piece = thread % 8;
    const int firstRow = thread / 8;
    const auto fetch = [&]<int kPanels>(Stage<kPanels> &stage, int firstKey, int firstColumn) {
#pragma unroll
      for (int part = 0; part < kPages; ++part) {
        const int pageKey = lesser(firstKey + part * kPageTokens, tile.endKey - 1) / kPageTokens * kPageTokens;
        const int page = step.pages[tile.sequence.firstPage + pageKey / kPageTokens];
#pragma unroll
        for (int i = 0; i < kPageTokens / kRowsAtOnce; ++i) {
          const int row = firstRow + i * kRowsAtOnce;
          const KeyRow<S> from(step, pointers, tile, page, pageKey, row);
          // Keys past the end become zeros, since their weight of 0 would not cancel a NaN in an unused slot.
          const int bytes = firstKey + part * kPageTokens + row < tile.endKey ? 16 : 0;
#pragma unroll
          for (int panel = 0; panel < kPanels; ++panel)
            ptx::copyAsync16(&stage.panels[panel][part][row][piece ^ firstRow % 8],
                             from.at(firstColumn + 64 * panel, 8 * piece), bytes);
        }
      }
    };
    const auto fill = [&](auto &cursor, int firstKey, int firstColumn) {
      if constexpr (S.shape.codes.exists) {
        decode(step, pointers, tile, thread, cursor.awaitFree(), firstKey, firstColumn);
        cursor.finishWriting();
      } else {
        fetch(cursor.awaitFree(), firstKey, firstColumn);
        cursor.finishFilling();
      }
    };

    fill(cursors.keys, tile.firstKey, 0);
    cursors.queries.awaitFree();
#pragma unroll 2
    for (int row = firstRow; row < Tile::kRows; row += kRowsAtOnce)
#pragma unroll
      for (int panel = 0; panel < kKeyPanels; ++panel)
        ptx::copyAsync16(&shared.queries[row / 64][panel][row % 64][piece ^ firstRow % 8],
                         queryAt<S>(pointers, tile, tile.firstRow + row, 64 * panel + 8 * piece));
    cursors.queries.finishFilling();
    // In the order of their use, the keys run a turn ahead of the values.
#pragma unroll 1
    for (int firstKey = tile.firstKey; firstKey < tile.endKey; firstKey += kKeys) {
      if (firstKey + kKeys < tile.endKey)
        fill(cursors.keys, firstKey + kKeys, 0);
      fill(cursors.values, firstKey, S.shape.keyWidth);
    }
  }

  /// Keys past the end repeat the last. The loads are waited for, so the rows of the next stage are asked for ahead.
  template <int kPanels>
  static MLAC_DEVICE void decode(const Step &step, const Pointers &pointers, const Tile &tile, int thread,
                                 Stage<kPanels> &stage, int firstKey, int firstColumn) {
    const auto rowAt = [&](int key) {
      const int slot = cacheSlot<1>(step, tile.sequence.firstPage, lesser(key, tile.endKey - 1));
      return RowsOf<S.cache>::from(pointers.cache, slot, tile.cachedHead);
    };
    constexpr int kRowBytes = S.shape.codes.bytes();
    if (firstColumn == 0 && thread < kKeys)
      prefetchBytes(rowAt(firstKey + kKeys + thread), kRowBytes, 0, 1);
#pragma unroll 1
    for (int part = 0; part < kPages; ++part)
      decodePage<S, kPanels>(
          thread, firstColumn, [&](int row) { return rowAt(firstKey + part * kPageTokens + row); },
          [&](int panel) -> Panel & { return stage.panels[panel][part]; });
  }

  static MLAC_DEVICE void consume(const Place &place, const Pointers &pointers, const TasksOf<S> &tasks, int group,
                                  Shared &shared, Cursors &cursors) {
    const Tile &tile = tasks.tile;
    const LanePlace own = {tile.firstRow + 16 * place.warp + place.lane / 4, 0, place.lane};
    Softmax softmax;
    softmax.resume(pointers, tile, own);
    float scores[kKeys / 2] = {};
    unsigned weights[kKeys / 16][4];
    Floats<2> kept;
    const auto startKeys = [&] {
      const Panel &keys = cursors.keys.awaitFilled().panels[0][0];
      ptx::awaitTurn(group);
      startScores<kKeyPanels>(scores, shared.queries[group][0], keys, kPages);
    };
    const auto finishKeys = [&](int firstKey) {
      cursors.keys.finishReading();
      if (firstKey + kKeys >= tile.endKey)
        cursors.queries.finishReading();
      takeScores<S>(scores);
      kept = softmax.exponentiate(scores, tile, firstKey, own.row, own.lane);
    };
    const auto startValues = [&] {
      softmax.rescale(kept);
      startAddingValues(softmax.sums, weights, cursors.values.awaitFilled().panels[0][0], kPages);
    };
    const auto finishValues = [&] {
      finishAddingValues(softmax.sums);
      cursors.values.finishReading();
    };

    cursors.queries.awaitFilled();
    startKeys();
    ptx::passTurn(1 - group);
    ptx::awaitGroupMma<0>();
    finishKeys(tile.firstKey);
    Softmax::round(weights, scores);
#pragma unroll 1
    for (int firstKey = tile.firstKey + kKeys; firstKey < tile.endKey; firstKey += kKeys) {
      startKeys();
      startValues();
      ptx::passTurn(1 - group);
      ptx::awaitGroupMma<1>();
      finishKeys(firstKey);
      ptx::pin(scores); // or their exponentials could sink below the wait
      finishValues();
      Softmax::round(weights, scores);
    }
    startValues();
    finishValues();
    tasks.finish(softmax, own);
  }
};

} // namespace mlac
