// Attention for many rows on sm_90a, where a key is a multiple of 64 wide and a value 128.
//
// Two consumers take 64 rows each, with their queries in registers. One's softmax runs beside the other's products.
#pragma once

#include "attention/group_products.cuh"

namespace mlac {

template <const auto &S> struct HopperAttention {
  using Pointers = PointersOf<S>;
  static constexpr int kConsumers = S.tile.rowWarps / kGroupWarps, kKeys = kPageTokens;
  static constexpr int kKeyPanels = S.shape.keyWidth / 64, kValuePanels = S.shape.valueWidth / 64;
  static_assert(S.shape.keyWidth % 64 == 0 && S.shape.valueOffset == S.shape.keyWidth);
  // With a value of 64, both products have one shape. ptxas 13.0 then gives the weights the query's registers, although
  // the next stage still needs those.
  static_assert(S.shape.valueWidth == 128);
  using Tile = QueryTile<S>;

  struct alignas(1024) Stage {
    Panel panels[kKeyPanels + kValuePanels];
  };
  using Shared = Ring<Stage, S.tile.stages>;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    ptx::releaseNext();
    TasksOf<S> tasks(step, pointers, place.block);
    if (!tasks.exists())
      return tasks.leave();
    if (place.thread == 0)
      shared.open(kConsumers);
    ptx::syncBlock();
    ptx::awaitPrevious();
    typename Shared::Cursor cursor = {shared};
    takeRoles<kConsumers>(
        place,
        [&] {
          for (; tasks.exists(); tasks.advance())
            produce(step, place, pointers, tasks.tile, cursor);
        },
        [&](int) {
          for (; tasks.exists(); tasks.advance())
            consume(place, pointers, tasks, cursor);
        });
  }

private:
  static MLAC_DEVICE void produce(const Step &step, const Place &place, const Pointers &pointers, const Tile &tile,
                                  typename Shared::Cursor &cursor) {
    const int piece = place.thread % 8;
    const int firstRow = place.thread % kGroupThreads / 8;
#pragma unroll 1
    for (int firstKey = tile.firstKey; firstKey < tile.endKey; firstKey += kKeys) {
      const int page = step.pages[tile.sequence.firstPage + firstKey / kPageTokens];
      Stage &stage = cursor.awaitFree();
#pragma unroll 2
      for (int row = firstRow; row < kKeys; row += kGroupThreads / 8) {
        const KeyRow<S> from(step, pointers, tile, page, firstKey + row);
        // Keys past the end become zeros, since their weight of 0 would not cancel a NaN in an unused slot.
        const int bytes = firstKey + row < tile.endKey ? 16 : 0;
#pragma unroll
        for (int panel = 0; panel < kKeyPanels + kValuePanels; ++panel)
          ptx::copyAsync16(&stage.panels[panel][row][piece ^ firstRow % 8], from.at(64 * panel, 8 * piece), bytes);
      }
      cursor.finishFilling();
    }
  }

  static MLAC_DEVICE void consume(const Place &place, const Pointers &pointers, const TasksOf<S> &tasks,
                                  typename Shared::Cursor &cursor) {
    const Tile &tile = tasks.tile;
    const int laneRow = tile.firstRow + 16 * place.warp + place.lane / 4;
    unsigned query[4 * kKeyPanels][4];
    RunningSoftmax<S, S.shape.valueWidth / 8> softmax;
    QuerySource<S>(pointers, tile, laneRow, 0, place.lane).load(query);
    softmax.resume(pointers, tile, {laneRow, 0, place.lane});

    float scores[kKeys / 2] = {};
#pragma unroll 1
    for (int firstKey = tile.firstKey; firstKey < tile.endKey; firstKey += kKeys) {
      const Stage &stage = cursor.awaitFilled();
      const unsigned long long keys = ptx::describeLines(stage.panels[0]);
      ptx::beginGroupMma();
      ptx::groupMma<BFloat16, /*kTransposed=*/false, /*kAdds=*/false>(scores, query[0], keys);
#pragma unroll
      for (int i = 1; i < 4 * kKeyPanels; ++i)
        ptx::groupMma<BFloat16>(scores, query[i], keys + i / 4 * (sizeof(Panel) / 16) + i % 4 * 2);
      ptx::commitGroupMma();
      ptx::awaitGroupMma<0>();
      ptx::pin(scores);

      PageWeights weights;
      softmax.weigh(weights, scores, tile, firstKey, laneRow, place.lane);
      addValues(softmax.sums, weights, stage.panels[kKeyPanels]);
      cursor.finishReading();
    }
    tasks.finish(softmax, {laneRow, 0, place.lane});
  }
};

} // namespace mlac
