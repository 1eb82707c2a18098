// Latent attention on sm_90a, 64 rows at a time.
//
// The results of 64 rows fill the registers of two warpgroups, so each takes half of the value, and the queries stay
// in shared memory. The leader works out the softmax's weights, and hands them to the follower. Both have the same rows
// in the same lanes, so each thread reads just what its twin wrote.
#pragma once

#include "attention/group_products.cuh"

namespace mlac {

template <const auto &S> struct HopperLatentAttention {
  using Pointers = PointersOf<S>;
  static constexpr int kKeys = kPageTokens, kRows = 64, kPanels = S.shape.keyWidth / 64,
                       kOwnColumns = S.shape.valueWidth / 2;
  static_assert(S.shape.keyWidth % 64 == 0 && S.shape.valueOffset == 0 && S.shape.valueWidth <= S.shape.keyWidth);
  static_assert(kOwnColumns == 128 || kOwnColumns == 256);
  using Softmax = RunningSoftmax<S, kOwnColumns / 8>;

  struct alignas(1024) Stage {
    Panel panels[kPanels];
  };
  struct Handover {
    Vector<unsigned, 4> weights[kKeys / 16][kGroupThreads];
    Floats<2> rows[kGroupThreads]; ///< the tops, and after the last keys the totals
  };
  using KeyRing = Ring<Stage, 2>;
  using HandoverRing = Ring<Handover, 1>;
  struct Shared {
    Stage query;
    KeyRing keys;
    HandoverRing handovers;
    QueryRing queries;
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    ptx::releaseNext();
    TasksOf<S> tasks(step, pointers, place);
    if (!tasks.exists())
      return tasks.leave();
    if (place.thread == 0) {
      shared.keys.open(2);
      shared.handovers.open(1);
      shared.queries.open(1);
    }
    ptx::syncBlock();
    Cursors cursors = {{shared.keys}, {shared.handovers}, {shared.queries}};
    takeRoles<2>(
        place,
        [&] {
          for (; tasks.exists(); tasks.advance())
            if constexpr (S.list.exists)
              produceListed(step, pointers, tasks.tile, place.thread % kGroupThreads, shared.query, cursors);
            else
              produce(step, pointers, tasks.tile, place.thread % kGroupThreads, shared.query, cursors);
        },
        [&](int group) {
          ptx::awaitPrevious();
          for (; tasks.exists(); tasks.advance()) {
            Softmax softmax;
            const int laneRow = tasks.tile.firstRow + place.warp % kGroupWarps * 16 + place.lane / 4;
            if (group == 0) {
              softmax.resume(pointers, tasks.tile, {laneRow, 0, place.lane});
              lead(softmax, place, tasks.tile, laneRow, shared.query, cursors);
            } else {
              follow(softmax, place.thread % kGroupThreads, tasks.tile, cursors);
            }
            tasks.finish(softmax, {laneRow, group * kOwnColumns, place.lane});
          }
        });
  }

private:
  using Tile = QueryTile<S>;
  struct Cursors {
    typename KeyRing::Cursor keys;
    typename HandoverRing::Cursor handovers;
    QueryRing::Cursor queries;
  };

  /// Eight of the producer's threads take a row.
  static constexpr int kRowsAtOnce = kGroupThreads / 8;
  static constexpr int kRowBytes = S.shape.codes.exists ? S.shape.codes.bytes() : 2 * S.shape.keyWidth;

  static MLAC_DEVICE void fetchRow(Stage &stage, int thread, int row, const BFloat16 *start) {
    const int piece = thread % 8;
    const BFloat16 *from = start + 8 * piece;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      ptx::copyAsync16(&stage.panels[panel][row][piece ^ thread / 8 % 8], from + 64 * panel);
  }

  /// `rowAt(row)` is where a row starts.
  template <class RowAt> static MLAC_DEVICE void fetch(Stage &stage, int thread, RowAt rowAt) {
#pragma unroll 2
    for (int row = thread / 8; row < kRows; row += kRowsAtOnce)
      fetchRow(stage, thread, row, rowAt(row));
  }

  /// Fills the next stage of keys.
  template <class RowAt> static MLAC_DEVICE void decode(Cursors &cursors, int thread, RowAt rowAt) {
    Stage &stage = cursors.keys.awaitFree();
    decodePage<S, kPanels>(thread, 0, rowAt, [&](int panel) -> Panel & { return stage.panels[panel]; });
    cursors.keys.finishWriting();
  }

  static MLAC_DEVICE void produceQuery(const Pointers &pointers, const Tile &tile, int thread, Stage &query,
                                       Cursors &cursors) {
    ptx::awaitPrevious();
    // While the last task still has their place.
    prefetchBytes(queryAt<S>(pointers, tile, tile.firstRow + thread / 2, 0), 2 * S.shape.keyWidth, thread % 2, 2);
    cursors.queries.awaitFree();
    fetch(query, thread, [&](int row) { return queryAt<S>(pointers, tile, tile.firstRow + row, 0); });
    cursors.queries.finishFilling();
  }

  /// The rows lie anywhere. They are looked up two turns before their use, and asked into the L2 cache a turn before.
  static MLAC_DEVICE void produceListed(const Step &step, const Pointers &pointers, const Tile &tile, int thread,
                                        Stage &query, Cursors &cursors) {
    using OwnRows = Vector<const BFloat16 *, kKeys / kRowsAtOnce>;
    const auto lookUp = [&](int key) {
      OwnRows rows;
#pragma unroll
      for (int i = 0; i < kKeys / kRowsAtOnce; ++i)
        rows.at[i] = listedRow<S>(step, pointers, tile, key + i * kRowsAtOnce + thread / 8);
      return rows;
    };
    const auto prefetch = [&](const OwnRows &rows) {
      for (const BFloat16 *row : rows.at)
        prefetchBytes(row, kRowBytes, thread % 8, 8);
    };
    ptx::awaitPrevious();
    OwnRows next = lookUp(tile.firstKey);
    prefetch(next);
    produceQuery(pointers, tile, thread, query, cursors);
#pragma unroll 1
    for (int key = tile.firstKey; key < tile.endKey; key += kKeys) {
      const OwnRows rows = next;
      next = lookUp(key + kKeys);
      if constexpr (S.shape.codes.exists) {
        prefetch(next);
        decode(cursors, thread, [&](int row) { return listedRow<S>(step, pointers, tile, key + row); });
      } else {
        Stage &stage = cursors.keys.awaitFree();
#pragma unroll
        for (int i = 0; i < kKeys / kRowsAtOnce; ++i)
          fetchRow(stage, thread, i * kRowsAtOnce + thread / 8, rows.at[i]);
        cursors.keys.finishFilling();
        prefetch(next);
      }
    }
  }

  static MLAC_DEVICE void produce(const Step &step, const Pointers &pointers, const Tile &tile, int thread,
                                  Stage &query, Cursors &cursors) {
    const auto rowsAt = [&](int key) {
      const int page = step.pages[tile.sequence.firstPage + lesser(key, tile.endKey - 1) / kPageTokens];
      return RowsOf<S.cache>::from(pointers.cache, page * kPageTokens, tile.cachedHead);
    };
    // A stage is free only one turn before it is needed, which is too late to go to the memory.
    const auto prefetch = [&](int key) {
      if (key < tile.endKey && S.shape.cachedHeads == 1)
        prefetchBytes(rowsAt(key), kKeys * kRowBytes, thread, kGroupThreads);
    };
    prefetch(tile.firstKey);
    produceQuery(pointers, tile, thread, query, cursors);

#pragma unroll 1
    for (int key = tile.firstKey; key < tile.endKey; key += kKeys) {
      const BFloat16 *rows = rowsAt(key);
      // Keys past the end repeat the last, since their weight of 0 would not cancel a NaN in an unused slot.
      const auto rowAt = [&](int row) { return rows + lesser(row, tile.endKey - 1 - key) * RowsOf<S.cache>::kStride; };
      if constexpr (S.shape.codes.exists) {
        prefetch(key + kKeys);
        decode(cursors, thread, rowAt);
      } else {
        fetch(cursors.keys.awaitFree(), thread, rowAt);
        cursors.keys.finishFilling();
        prefetch(key + kKeys);
      }
    }
  }

  static MLAC_DEVICE void lead(Softmax &softmax, const Place &place, const Tile &tile, int laneRow, const Stage &query,
                               Cursors &cursors) {
    cursors.queries.awaitFilled();
    float scores[kKeys / 2] = {};
#pragma unroll 1
    for (int key = tile.firstKey; key < tile.endKey; key += kKeys) {
      const Stage &stage = cursors.keys.awaitFilled();
      startScores<kPanels>(scores, query.panels[0], stage.panels[0], 1);
      ptx::awaitGroupMma<0>();
      if (key + kKeys >= tile.endKey)
        cursors.queries.finishReading();
      takeScores<S>(scores);

      unsigned weights[kKeys / 16][4];
      softmax.weigh(weights, scores, tile, key, laneRow, place.lane);
      Handover &handover = cursors.handovers.awaitFree();
#pragma unroll
      for (int i = 0; i < kKeys / 16; ++i)
        handover.weights[i][place.thread] = {weights[i][0], weights[i][1], weights[i][2], weights[i][3]};
      handover.rows[place.thread] = {softmax.tops[0], softmax.tops[1]};
      cursors.handovers.finishWriting();
      startAddingValues(softmax.sums, weights, stage.panels[0], 1);
      finishAddingValues(softmax.sums);
      cursors.keys.finishReading();
    }
    cursors.handovers.awaitFree().rows[place.thread] = {softmax.totals[0], softmax.totals[1]};
    cursors.handovers.finishWriting();
  }

  static MLAC_DEVICE void follow(Softmax &softmax, int thread, const Tile &tile, Cursors &cursors) {
#pragma unroll 1
    for (int key = tile.firstKey; key < tile.endKey; key += kKeys) {
      const Stage &stage = cursors.keys.awaitFilled();
      const Handover &handover = cursors.handovers.awaitFilled();
      unsigned weights[kKeys / 16][4];
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i)
        weights[i / 4][i % 4] = handover.weights[i / 4][thread].at[i % 4];
      const Floats<2> tops = handover.rows[thread];
      cursors.handovers.finishReading();
      softmax.rescale({softmax.raiseTop(0, tops.at[0]), softmax.raiseTop(1, tops.at[1])});
      startAddingValues(softmax.sums, weights, stage.panels[kOwnColumns / 64], 1);
      finishAddingValues(softmax.sums);
      cursors.keys.finishReading();
    }
    const Floats<2> totals = cursors.handovers.awaitFilled().rows[thread];
    softmax.totals[0] = totals.at[0];
    softmax.totals[1] = totals.at[1];
    cursors.handovers.finishReading();
  }
};

} // namespace mlac
