// A linear for prompts on sm_90a, over the same packed weights as the portable kernels.
//
// A warpgroup's share of wgmma's A operand is four warps' mma fragments: one band. So consumers dequantise into
// registers, and the tensor cores read the tokens straight from shared memory. One block for each SM walks the tiles,
// and its producer runs ahead into the next.
#pragma once

#include "linear/tiles.cuh"
#include "pipeline.cuh"

namespace mlac {

template <const auto &S> struct HopperMatmul {
  using Pointers = PointersOf<S>;
  using Weights = WeightsOf<S>;

  static constexpr int kConsumers = S.tile.consumers, kBands = kConsumers * S.tile.groupBands;
  static constexpr int kRows = S.tile.rows(), kOctets = kRows / 8;
  /// The steps that go to the tensor cores together.
  static constexpr int kBatchSteps = 2;
  using Job = Tile<S>;

  struct alignas(1024) Stage {
    InputLine input[kRows];
    typename Weights::Chunk weights[kBands][kBandStrips];
  };
  static_assert(sizeof(Stage) == S.tile.stageBytes(S.weights));
  using Shared = Ring<Stage, S.tile.stages>;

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
    const InputFetcher<S, kRows, 1, kGroupThreads> inputs(step, pointers, tile, place.thread % kGroupThreads);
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
    const ResultWriter<S, kRows, Job> writer(step, pointers, tile, place.lane);
    const int lane = ptx::shuffle(place.lane, place.lane) & 31; // or ptxas would derive its offsets anew for each chunk
    float sums[S.tile.groupBands][4 * kOctets] = {};
    // While the tensor cores read the operands of some steps, those of the next are made.
    unsigned a[kChunkSteps][4];
    unsigned lastStage = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < Weights::kChunks; ++chunk) {
      const Stage &stage = cursor.awaitFilled();
      const unsigned long long lines = ptx::describeLines(stage.input);
#pragma unroll
      for (int band = 0; band < S.tile.groupBands; ++band) {
        typename Weights::Reader reader = {stage.weights[group * S.tile.groupBands + band][strip], chunk, lane};
#pragma unroll
        for (int first = 0; first < kChunkSteps; first += kBatchSteps) {
          ptx::awaitGroupMma<kChunkSteps / kBatchSteps - 1>();
          if (band == 0 && first + kBatchSteps == kChunkSteps && chunk > 0)
            cursor.finishReading(lastStage);
#pragma unroll
          for (int i = first; i < first + kBatchSteps; ++i) {
            reader.operands(a[i], i);
            ptx::pin(a[i]);
          }
          ptx::beginGroupMma();
#pragma unroll
          for (int i = first; i < first + kBatchSteps; ++i)
            ptx::groupMma<typename Weights::Operand>(sums[band], a[i], lines + 2 * i);
          ptx::commitGroupMma();
        }
      }
      lastStage = cursor.leave();
    }
    ptx::awaitGroupMma<0>();
    for (auto &bandSums : sums)
      ptx::pin(bandSums);
    cursor.finishReading(lastStage);
#pragma unroll
    for (int band = 0; band < S.tile.groupBands; ++band)
      writer.template write<kOctets>(sums[band], (group * S.tile.groupBands + band) * kBandStrips + strip, 0);
  }
};

} // namespace mlac
