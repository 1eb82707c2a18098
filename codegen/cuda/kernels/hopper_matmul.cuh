// A linear for prompts on sm_90a, over the same packed weights as the portable kernels.
//
// A warpgroup's share of wgmma's A operand is four warps' mma fragments: one band. So consumers dequantise into
// registers, and the tensor cores read the tokens straight from shared memory. One block for each SM walks the tiles,
// and its producer runs ahead into the next.
#pragma once

#include "pipeline.cuh"
#include "tiles.cuh"

namespace mlac {

template <class C> struct HopperMatmul {
  using Pointers = typename C::Pointers;
  using Weights = typename C::Weights;

  static constexpr int kConsumers = C::kThreads / kGroupThreads - 1, kBands = kConsumers * C::kGroupBands;
  static constexpr int kRows = 8 * C::kOctets;
  using Job = Tile<C, kRows, kBands * kBandStrips>;

  struct alignas(1024) Stage {
    InputLine input[kRows];
    typename Weights::Chunk weights[kBands][kBandStrips];
  };
  using Shared = Ring<Stage, C::kStages>;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    ptx::releaseNext();
    if (place.thread == 0)
      shared.open(kConsumers);
    ptx::syncBlock();
    ptx::awaitPrevious();
    typename Shared::Cursor cursor = {shared};
    const int jobs = Job::total(step, pointers);
    takeRoles<kConsumers>(
        place,
        [&] {
          for (int job = place.block; job < jobs; job += place.blocks)
            produce(step, place, pointers, Job::at(step, pointers, job), cursor);
        },
        [&](int group) {
          for (int job = place.block; job < jobs; job += place.blocks)
            consume(step, place, pointers, Job::at(step, pointers, job), group, cursor);
        });
  }

private:
  static MLAC_DEVICE void produce(const Step &step, const Place &place, const Pointers &pointers, const Job &tile,
                                  typename Shared::Cursor &cursor) {
    const int strip = place.warp % kGroupWarps;
    const InputFetcher<C, kRows, 1, kGroupThreads> inputs(step, pointers, tile, place.thread % kGroupThreads);
    const typename Weights::Source source = tile.locate(pointers, strip);
    // Bands past the matrix's last repeat it.
    const int lastBand = Weights::kBands - 1 - tile.firstStrip / kBandStrips;
#pragma unroll 1
    for (int chunk = 0; chunk < Weights::kChunks; ++chunk) {
      Stage &stage = cursor.awaitFree();
#pragma unroll
      for (int band = 0; band < kBands; ++band)
        Weights::template fetch<1>(&stage.weights[band][strip],
                                   source.afterBands(Weights::kBands % kBands == 0 ? band : lesser(band, lastBand)),
                                   chunk, place.lane);
      inputs.fetch(stage.input, chunk);
      cursor.finishFilling();
    }
  }

  static MLAC_DEVICE void consume(const Step &step, const Place &place, const Pointers &pointers, const Job &tile,
                                  int group, typename Shared::Cursor &cursor) {
    const int strip = place.warp % kGroupWarps;
    const ResultWriter<C, kRows, Job> writer(step, pointers, tile, place.lane);
    float sums[C::kGroupBands][4 * C::kOctets] = {};
    // A unit is one band of one chunk. While the tensor cores read one unit's operands, the next one's are made.
    constexpr int kUnits = Weights::kChunks * C::kGroupBands;
    static_assert(C::kGroupBands <= 2 && C::kStages >= 3, "a consumer holds three stages");
    typename Shared::Cursor trailing = cursor;
    const auto multiply = [&](int unit, int band, unsigned (&a)[kChunkSteps][4]) {
      const Stage &stage = cursor.stage();
#pragma unroll
      for (int i = 0; i < kChunkSteps; ++i) {
        Weights::operands(a[i], stage.weights[group * C::kGroupBands + band][strip], unit / C::kGroupBands, i,
                          place.lane);
        ptx::pin(a[i]);
      }
      // The next stage is awaited here, because that loop keeps ptxas from moving the wait below ahead of the work
      // above.
      if (band == C::kGroupBands - 1)
        cursor.advance();
      if (unit + 1 < kUnits)
        cursor.awaitFilled();
      ptx::awaitGroupMma<0>();
      ptx::pin(sums[band]);
      if (band == 0 && unit > 0)
        trailing.finishReading();
      ptx::beginGroupMma();
#pragma unroll
      for (int i = 0; i < kChunkSteps; ++i)
        ptx::groupMma<typename Weights::Operand>(sums[band], a[i], ptx::describeLines(stage.input) + 2 * i);
      ptx::commitGroupMma();
    };

    unsigned even[kChunkSteps][4];
    unsigned odd[kChunkSteps][4];
    cursor.awaitFilled();
#pragma unroll 1
    for (int unit = 0; unit + 1 < kUnits; unit += 2) {
      multiply(unit, 0, even);
      multiply(unit + 1, C::kGroupBands - 1, odd);
    }
    if constexpr (kUnits % 2 != 0)
      multiply(kUnits - 1, 0, even);
    ptx::awaitGroupMma<0>();
    for (auto &bandSums : sums)
      ptx::pin(bandSums);
    trailing.finishReading();
#pragma unroll
    for (int band = 0; band < C::kGroupBands; ++band)
      writer.template write<C::kOctets>(sums[band], (group * C::kGroupBands + band) * kBandStrips + strip, 0);
  }
};

} // namespace mlac
