// A linear for many tokens on sm_90a, over the same packed weights as the portable kernels.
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
  static constexpr int kRows = S.tile.rows(), kStageChunks = S.tile.stageChunks, kSplits = S.tile.splits;
  static constexpr int kRounds = Weights::kChunks / kStageChunks;
  static_assert(Weights::kChunks % kStageChunks == 0 && kSplits <= kRounds);
  /// The steps that go to the tensor cores together.
  static constexpr int kBatchSteps = 2;

  struct alignas(1024) Stage {
    InputLine input[kStageChunks * kRows];
    typename Weights::Chunk weights[kBands][kBandStrips][kStageChunks];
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
    const int shares = Tile<S>::total(step, pointers) * kSplits;
    takeRoles<kConsumers>(
        place,
        [&] {
          for (int share = place.block; share < shares; share += place.blocks)
            produce(step, place, pointers, Share(step, pointers, share), cursor);
        },
        [&](int group) {
          for (int share = place.block; share < shares; share += place.blocks)
            consume(step, place, pointers, Share(step, pointers, share), group, cursor);
        });
  }

private:
  /// A tile, over its split of K.
  struct Share {
    Tile<S> tile;
    int split, firstChunk, endChunk;

    MLAC_DEVICE Share(const Step &step, const Pointers &pointers, unsigned index)
        : tile(Tile<S>::at(step, pointers, index / kSplits)), split(index % kSplits),
          firstChunk(split * kRounds / kSplits * kStageChunks),
          endChunk((split + 1) * kRounds / kSplits * kStageChunks) {}
  };

  static MLAC_DEVICE void produce(const Step &step, const Place &place, const Pointers &pointers, const Share &share,
                                  typename Shared::Cursor &cursor) {
    const Tile<S> &tile = share.tile;
    const int strip = place.warp % kGroupWarps;
    const InputFetcher<S, kRows, kStageChunks, kGroupThreads> inputs(step, pointers, tile,
                                                                     place.thread % kGroupThreads);
    const typename Weights::Source source = tile.locate(pointers, strip);
    // Bands past the matrix's last repeat it.
    const int lastBand = Weights::kBands - 1 - tile.firstStrip / kBandStrips;
#pragma unroll 1
    for (int chunk = share.firstChunk; chunk < share.endChunk; chunk += kStageChunks) {
      Stage &stage = cursor.awaitFree();
#pragma unroll
      for (int band = 0; band < kBands; ++band)
        Weights::template fetch<kStageChunks>(
            stage.weights[band][strip],
            source.afterBands(Weights::kBands % kBands == 0 ? band : lesser(band, lastBand)), chunk, place.lane);
      inputs.fetch(stage.input, chunk);
      cursor.finishFilling();
    }
    if constexpr (S.residual.exists)
      prefetchResidual(pointers, tile, place.thread % kGroupThreads);
  }

  /// The tensor cores stand still while the consumers wait for it, and those are a ring's length behind.
  static MLAC_DEVICE void prefetchResidual(const Pointers &pointers, const Tile<S> &tile, unsigned thread) {
    using Residual = RowsOf<S.residual>;
    constexpr int kPerColumn = S.epilogue.gated ? 2 : 1, kLine = 128 / sizeof(typename Residual::Element) * kPerColumn;
    constexpr int kLines = ceilDiv(S.tile.strips() * kStripChannels, kLine);
#pragma unroll 1
    for (unsigned i = thread; i < tile.count * static_cast<unsigned>(kLines); i += kGroupThreads)
      if (const int channel = tile.firstStrip * kStripChannels + i % kLines * kLine; channel < S.weights.channels)
        ptx::prefetch(Residual::from(pointers.residual, tile.rowOf(tile.itemAt(pointers, i / kLines))) +
                      channel / kPerColumn);
  }

  /// The tensor cores' time follows the tokens that an instruction names, so a tile that is not full names fewer.
  template <int kTokens = S.tile.narrowest()>
  static MLAC_DEVICE void consume(const Step &step, const Place &place, const Pointers &pointers, const Share &share,
                                  int group, typename Shared::Cursor &cursor) {
    if constexpr (kTokens < kRows)
      if (ptx::shuffle(share.tile.count, 0) > kTokens)
        return consume<kTokens + S.tile.narrowest()>(step, place, pointers, share, group, cursor);
    // Seeing through it, ptxas would derive its offsets anew for each chunk, and keep those of every width at once.
    const int lane = ptx::shuffle(place.lane, place.lane) & 31;
    const int strip = place.warp % kGroupWarps;
    const ResultWriter<S, kTokens, Tile<S>> writer(step, pointers, share.tile, lane, share.split);
    float sums[S.tile.groupBands][kTokens / 2] = {};
    multiply(sums, share, group, strip, lane, cursor);
    constexpr int kLoads = 8 / S.tile.groupBands; // the bands share their rows' addresses, which then take registers
#pragma unroll
    for (int band = 0; band < S.tile.groupBands; ++band)
      writer.template write<kTokens / 8, kLoads>(sums[band], Weights::Reader::kSumScale,
                                                 (group * S.tile.groupBands + band) * kBandStrips + strip, 0);
  }

  template <int kSums>
  static MLAC_DEVICE void multiply(float (&sums)[S.tile.groupBands][kSums], const Share &share, int group, int strip,
                                   int lane, typename Shared::Cursor &cursor) {
    // While the tensor cores read the operands of some steps, those of the next are made.
    unsigned a[kChunkSteps][4];
    // ptxas keeps operands that are in flight across a loop's turns alive throughout the kernel. With those of every
    // width it would run out of registers, and wait for each wgmma, so the narrow ones finish with their stage.
    constexpr bool kOverlapsStages = 2 * kSums == kRows;
    unsigned lastStage = 0;
    // No share is empty. A path round the loop would make ptxas wait for each wgmma too.
    int chunk = share.firstChunk;
#pragma unroll 1
    do {
      const Stage &stage = cursor.awaitFilled();
      const unsigned long long lines = ptx::describeLines(stage.input);
#pragma unroll
      for (int band = 0; band < S.tile.groupBands; ++band) {
        const typename Weights::Chunk *chunks = stage.weights[group * S.tile.groupBands + band][strip];
        typename Weights::Reader reader = {chunks, chunk, lane};
#pragma unroll
        for (int first = 0; first < kStageChunks * kChunkSteps; first += kBatchSteps) {
          if (first > 0 && first % kChunkSteps == 0)
            reader.template advance<kStageChunks>();
          ptx::awaitGroupMma<kChunkSteps / kBatchSteps - 1>();
          if (kOverlapsStages && band == 0 && first + kBatchSteps == kChunkSteps && chunk > share.firstChunk)
            cursor.finishReading(lastStage);
#pragma unroll
          for (int i = first % kChunkSteps; i < first % kChunkSteps + kBatchSteps; ++i) {
            reader.operands(a[i], i);
            ptx::pin(a[i]);
          }
          ptx::beginGroupMma();
#pragma unroll
          for (int i = first % kChunkSteps; i < first % kChunkSteps + kBatchSteps; ++i)
            ptx::groupMma<typename Weights::Operand>(sums[band], a[i],
                                                     lines + (first / kChunkSteps * kRows * kLineBytes / 16 + 2 * i));
          ptx::commitGroupMma();
        }
      }
      lastStage = cursor.leave();
      if constexpr (!kOverlapsStages) {
        ptx::awaitGroupMma<0>();
        cursor.finishReading(lastStage);
      }
      chunk += kStageChunks;
    } while (chunk < share.endChunk);
    ptx::awaitGroupMma<0>();
    for (auto &bandSums : sums)
      ptx::pin(bandSums);
    if constexpr (kOverlapsStages)
      cursor.finishReading(lastStage);
  }
};

} // namespace mlac
