// Latent attention for decoding sequences on sm_90a, 64 heads at a time.
//
// The results of 64 heads fill the registers of two warpgroups, so each takes half of the value, and the queries stay
// in shared memory. The leader works out the softmax's weights, and hands them to the follower. Both have the same rows
// in the same lanes, so each thread reads just what its twin wrote.
#pragma once

#include "decode_split.cuh"
#include "pipeline.cuh"

namespace mlac {

template <class C> struct HopperLatentAttention {
  using Pointers = typename C::Pointers;
  static constexpr int kKeys = kPageTokens, kRows = 64, kPanels = C::kKeyWidth / 64, kOwnColumns = C::kValueWidth / 2;
  static_assert(C::kKeyWidth % 64 == 0 && C::kValueOffset == 0 && C::kValueWidth <= C::kKeyWidth);
  static_assert(kOwnColumns == 128 || kOwnColumns == 256);
  using Split = DecodeSplit<C, kRows>;
  using Softmax = RunningSoftmax<C, kOwnColumns / 8>;
  using Weights = unsigned[kKeys / 16][4];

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
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    ptx::releaseNext();
    const Split split(step, place.block);
    if (split.isEmpty())
      return idle();
    if (place.thread == 0) {
      shared.keys.open(2);
      shared.handovers.open(1);
    }
    ptx::syncBlock();
    takeRoles<2>(
        place, [&] { produce(step, pointers, split.tile, place.thread % kGroupThreads, shared); },
        [&](int group) {
          ptx::awaitPrevious();
          Softmax softmax;
          const int laneRow = split.tile.firstRow + place.warp % kGroupWarps * 16 + place.lane / 4;
          if (group == 0)
            lead(softmax, place, split.tile, laneRow, shared);
          else
            follow(softmax, place.thread % kGroupThreads, split.tile, shared);
          split.finish(softmax, pointers, laneRow, group * kOwnColumns, place.lane);
        });
  }

private:
  using Tile = QueryTile<C, kRows>;

  /// `rowAt(row)` is where a row starts.
  template <class RowAt> static MLAC_DEVICE void fetch(Stage &stage, int thread, RowAt rowAt) {
    const int piece = thread % 8;
#pragma unroll 2
    for (int row = thread / 8; row < kRows; row += kGroupThreads / 8) {
      const BFloat16 *from = rowAt(row) + 8 * piece;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel)
        ptx::copyAsync16(&stage.panels[panel][row][piece ^ thread / 8 % 8], from + 64 * panel);
    }
  }

  static MLAC_DEVICE void produce(const Step &step, const Pointers &pointers, const Tile &tile, int thread,
                                  Shared &shared) {
    const auto rowsAt = [&](int key) {
      const int page = step.pages[tile.sequence.firstPage + lesser(key, tile.endKey - 1) / kPageTokens];
      return C::Cache::from(pointers.cache, page * kPageTokens, tile.cachedHead);
    };
    // A stage is free only one turn before it is needed, which is too late to go to the memory.
    const auto prefetch = [&](int key) {
      if (key < tile.endKey && C::kCachedHeads == 1)
        prefetchBytes(rowsAt(key), sizeof(Stage), thread, kGroupThreads);
    };
    prefetch(tile.firstKey);
    ptx::awaitPrevious();
    fetch(shared.query, thread,
          [&](int row) { return C::Query::from(pointers.query, tile.tokenOf(0), tile.headOf(tile.firstRow + row)); });

    typename KeyRing::Cursor cursor = {shared.keys};
#pragma unroll 1
    for (int key = tile.firstKey; key < tile.endKey; key += kKeys) {
      const BFloat16 *rows = rowsAt(key);
      // Keys past the end repeat the last, since their weight of 0 would not cancel a NaN in an unused slot.
      fetch(cursor.awaitFree(), thread,
            [&](int row) { return rows + lesser(row, tile.endKey - 1 - key) * C::Cache::kStride; });
      cursor.finishFilling();
      prefetch(key + kKeys);
    }
  }

  static MLAC_DEVICE void addValues(Softmax &softmax, Weights &weights, const Panel &first) {
    for (unsigned (&operand)[4] : weights)
      ptx::pin(operand);
    ptx::pin(softmax.sums);
    const unsigned long long values = ptx::describeLines(first, sizeof(Panel));
    ptx::beginGroupMma();
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i) // 16 keys are 128 pieces
      ptx::groupMma<BFloat16, /*kTransposed=*/true>(softmax.sums, weights[i], values + 128 * i);
    ptx::commitGroupMma();
    ptx::awaitGroupMma<0>();
    ptx::pin(softmax.sums);
  }

  static MLAC_DEVICE void lead(Softmax &softmax, const Place &place, const Tile &tile, int laneRow, Shared &shared) {
    typename KeyRing::Cursor cursor = {shared.keys};
    typename HandoverRing::Cursor handing = {shared.handovers};
    float scores[kKeys / 2] = {};
#pragma unroll 1
    for (int key = tile.firstKey; key < tile.endKey; key += kKeys) {
      const Stage &stage = cursor.awaitFilled();
      const unsigned long long queries = ptx::describeLines(&shared.query);
      const unsigned long long keys = ptx::describeLines(&stage);
      ptx::beginGroupMma();
      ptx::groupMmaOfLines</*kAdds=*/false>(scores, queries, keys);
#pragma unroll
      for (int i = 1; i < 4 * kPanels; ++i) {
        const unsigned offset = i / 4 * (sizeof(Panel) / 16) + i % 4 * 2;
        ptx::groupMmaOfLines</*kAdds=*/true>(scores, queries + offset, keys + offset);
      }
      ptx::commitGroupMma();
      ptx::awaitGroupMma<0>();
      ptx::pin(scores);
      if constexpr (C::kScale < 0) // see RunningSoftmax::kFactor
        for (float &score : scores)
          score = -score;

      Weights weights;
      softmax.weigh(weights, scores, tile, key, laneRow, place.lane);
      Handover &handover = handing.awaitFree();
#pragma unroll
      for (int i = 0; i < kKeys / 16; ++i)
        handover.weights[i][place.thread] = {weights[i][0], weights[i][1], weights[i][2], weights[i][3]};
      handover.rows[place.thread] = {softmax.tops[0], softmax.tops[1]};
      handing.finishWriting();
      addValues(softmax, weights, stage.panels[0]);
      cursor.finishReading();
    }
    handing.awaitFree().rows[place.thread] = {softmax.totals[0], softmax.totals[1]};
    handing.finishWriting();
  }

  static MLAC_DEVICE void follow(Softmax &softmax, int thread, const Tile &tile, Shared &shared) {
    typename KeyRing::Cursor cursor = {shared.keys};
    typename HandoverRing::Cursor handing = {shared.handovers};
#pragma unroll 1
    for (int key = tile.firstKey; key < tile.endKey; key += kKeys) {
      const Stage &stage = cursor.awaitFilled();
      const Handover &handover = handing.awaitFilled();
      Weights weights;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i)
        weights[i / 4][i % 4] = handover.weights[i / 4][thread].at[i % 4];
      const Floats<2> tops = handover.rows[thread];
      handing.finishReading();
      softmax.raiseTop(0, tops.at[0]);
      softmax.raiseTop(1, tops.at[1]);
      addValues(softmax, weights, stage.panels[kOwnColumns / 64]);
      cursor.finishReading();
    }
    const Floats<2> totals = handing.awaitFilled().rows[thread];
    softmax.totals[0] = totals.at[0];
    softmax.totals[1] = totals.at[1];
  }
};

} // namespace mlac
