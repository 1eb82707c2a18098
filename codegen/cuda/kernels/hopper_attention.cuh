// Attention for prompts on sm_90a, where a key is a multiple of 64 wide and a value 128.
//
// Two consumers take 64 rows each, with their queries in registers. One's softmax runs beside the other's products.
#pragma once

#include "pipeline.cuh"
#include "softmax.cuh"

namespace mlac {

template <class C> struct HopperAttention {
  using Pointers = typename C::Pointers;
  static constexpr int kConsumers = C::kThreads / kGroupThreads - 1, kKeys = kPageTokens;
  static constexpr int kKeyPanels = C::kKeyWidth / 64, kValuePanels = C::kValueWidth / 64;
  static_assert(C::kKeyWidth % 64 == 0 && C::kValueOffset == C::kKeyWidth);
  // With a value of 64, both products have one shape. ptxas 13.0 then gives the weights the query's registers, although
  // the next stage still needs those.
  static_assert(C::kValueWidth == 128);
  using Tile = QueryTile<C, 64 * kConsumers>;

  struct alignas(1024) Stage {
    Panel panels[kKeyPanels + kValuePanels];
  };
  using Shared = Ring<Stage, C::kStages>;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    ptx::releaseNext();
    const Tile tile = Tile::ofPrompts(step, place.block);
    if (tile.firstKey >= tile.endKey)
      return; // some block has keys, waits for the kernel before, and so keeps the chain in order
    if (place.thread == 0)
      shared.open(kConsumers);
    ptx::syncBlock();
    ptx::awaitPrevious();
    takeRoles<kConsumers>(
        place, [&] { produce(step, place, pointers, tile, {shared}); },
        [&](int) { consume(step, place, pointers, tile, {shared}); });
  }

private:
  static MLAC_DEVICE void produce(const Step &step, const Place &place, const Pointers &pointers, const Tile &tile,
                                  typename Shared::Cursor cursor) {
    const int piece = place.thread % 8;
    const int firstRow = place.thread % kGroupThreads / 8;
#pragma unroll 1
    for (int firstKey = tile.firstKey; firstKey < tile.endKey; firstKey += kKeys) {
      const int page = step.pages[tile.sequence.firstPage + firstKey / kPageTokens];
      Stage &stage = cursor.awaitFree();
#pragma unroll 2
      for (int row = firstRow; row < kKeys; row += kGroupThreads / 8) {
        const KeyRow<C> from(step, pointers, tile, page, firstKey + row);
        // Keys past the end become zeros, since their weight of 0 would not cancel a NaN in an unused slot.
        const int bytes = firstKey + row < tile.endKey ? 16 : 0;
#pragma unroll
        for (int panel = 0; panel < kKeyPanels + kValuePanels; ++panel)
          ptx::copyAsync16(&stage.panels[panel][row][piece ^ firstRow % 8], from.at(64 * panel, 8 * piece), bytes);
      }
      cursor.finishFilling();
    }
  }

  static MLAC_DEVICE void consume(const Step &step, const Place &place, const Pointers &pointers, const Tile &tile,
                                  typename Shared::Cursor cursor) {
    const int laneRow = tile.firstRow + 16 * place.warp + place.lane / 4;
    unsigned query[4 * kKeyPanels][4];
    RunningSoftmax<C, C::kValueWidth / 8> softmax;
    QuerySource<C>(pointers, tile, laneRow, 0, place.lane).load(query);
    softmax.resume(pointers, tile, laneRow, 0, place.lane);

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

      unsigned weights[kKeys / 16][4];
      softmax.weigh(weights, scores, tile, firstKey, laneRow, place.lane);
      for (unsigned (&operand)[4] : weights)
        ptx::pin(operand);
      ptx::pin(softmax.sums);
      const unsigned long long values = ptx::describeLines(stage.panels[kKeyPanels], sizeof(Panel));
      ptx::beginGroupMma();
#pragma unroll
      for (int i = 0; i < kKeys / 16; ++i) // 16 keys are 128 pieces
        ptx::groupMma<BFloat16, /*kTransposed=*/true>(softmax.sums, weights[i], values + 128 * i);
      ptx::commitGroupMma();
      ptx::awaitGroupMma<0>();
      ptx::pin(softmax.sums);
      cursor.finishReading();
    }
    softmax.finishPrompt(step, pointers, tile, laneRow, 0, place.lane);
  }
};

} // namespace mlac
