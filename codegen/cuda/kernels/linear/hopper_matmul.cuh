// A linear for several tokens on sm_90a, over the same packed weights as the portable kernels.
//
// A warpgroup's share of wgmma's A operand is four warps' mma fragments: one band. A band's chunks follow each other in
// memory, so a bulk copy brings them. The tokens may lie anywhere, and the producer's threads gather them. The blocks
// stay, and walk the tiles, and a producer runs ahead into the next.
#pragma once

#include "linear/hopper_products.cuh"
#include "linear/results.cuh"

namespace mlac {

template <const auto &S> struct HopperMatmul {
  using Pointers = PointersOf<S>;
  using Weights = WeightsOf<S>;

  static constexpr int kConsumers = S.tile.consumers, kBands = kConsumers * S.tile.groupBands;
  static constexpr int kRows = S.tile.rows(), kStageChunks = S.tile.stageChunks, kSplits = S.tile.splits;
  static constexpr int kRounds = Weights::kChunks / kStageChunks;
  /// The chunks that one line of the input serves.
  static constexpr int kLineChunks = S.takesBytes ? 2 : 1;
  /// After the wait, more would only keep the first inputs behind them in the queue.
  static constexpr int kEarlyStages = Tile<S>::kIsKnownEarly ? lesser(S.tile.earlyStages, S.tile.stages) : 1;
  static_assert(Weights::kChunks % kStageChunks == 0 && kSplits <= kRounds);

  struct alignas(1024) Stage {
    InputLine input[kStageChunks / kLineChunks * kRows];
    typename Weights::template BandRuns<kBands, kStageChunks> weights;
  };
  static_assert(sizeof(Stage) == S.tile.stageBytes(S.weights, S.takesBytes));
  using Shared = Ring<Stage, S.tile.stages>;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    if (place.thread == 0) {
      shared.open(kConsumers, kGroupThreads + kGroupWarps); // each producing warp also announces its bulk copies
      ptx::showToTensorCores();
    }
    ptx::syncBlock();
    Tile<S>::awaitTable();
    typename Shared::Cursor cursor = {shared};
    const int shares = Tile<S>::total(step, pointers) * kSplits;
    takeRoles<kConsumers, /*kProducerRegisters=*/S.tile.blocksPerSm == 1 ? 56 : 0>(
        place,
        [&] {
          for (int share = place.block; share < shares; share += place.blocks)
            produce(step, place, pointers, Share(step, pointers, share), share == place.block, cursor);
        },
        [&](int group) {
          ptx::awaitPrevious();
          for (int share = place.block; share < shares; share += place.blocks)
            consume(step, place, pointers, Share(step, pointers, share), group, cursor);
        });
  }

private:
  /// A tile, over its split of K.
  struct Share {
    Tile<S> tile;
    int split;

    MLAC_DEVICE Share(const Step &step, const Pointers &pointers, unsigned index)
        : tile(Tile<S>::at(step, pointers, index / kSplits)), split(index % kSplits) {}

    MLAC_DEVICE int firstChunk() const { return split * kRounds / kSplits * kStageChunks; }
    MLAC_DEVICE int endChunk() const { return (split + 1) * kRounds / kSplits * kStageChunks; }
  };

  /// The first share's weights start to come while the kernel before is still running.
  static MLAC_DEVICE void produce(const Step &step, const Place &place, const Pointers &pointers, const Share &share,
                                  bool isFirst, typename Shared::Cursor &cursor) {
    const Tile<S> &tile = share.tile;
    const int thread = place.thread % kGroupThreads;
    const typename Weights::Source source = tile.locate(pointers, 0);
    int unfetched = share.firstChunk();
#pragma unroll 1
    for (int i = 0; isFirst && i < kEarlyStages && unfetched < share.endChunk(); ++i, unfetched += kStageChunks)
      fetchWeights(cursor.ring.stages[i], cursor.ring.filled[i], place, tile, source, unfetched);
    const InputFetcher<S, kRows, kStageChunks / kLineChunks, kGroupThreads> inputs(step, pointers, tile, thread);
    if (isFirst)
      ptx::awaitPrevious();
#pragma unroll 1
    for (int chunk = share.firstChunk(); chunk < share.endChunk(); chunk += kStageChunks) {
      Stage &stage = cursor.awaitFree();
      if (chunk >= unfetched)
        fetchWeights(stage, cursor.filling(), place, tile, source, chunk);
      inputs.fetch(stage.input, chunk / kLineChunks);
      cursor.finishFilling();
    }
    if constexpr (S.residual.exists)
      prefetchResidual(pointers, tile, thread);
  }

  /// Each warp's first lane takes every fourth band. Bands past the matrix's last repeat it.
  static MLAC_DEVICE void fetchWeights(Stage &stage, ptx::Barrier &filled, const Place &place, const Tile<S> &tile,
                                       const typename Weights::Source &source, int chunk) {
    if (place.lane != 0)
      return;
    const int warp = place.warp % kGroupWarps;
    const int lastBand = Weights::kBands - 1 - tile.firstStrip / kBandStrips;
    ptx::arriveExpecting(filled, ceilDiv(kBands - warp, kGroupWarps) * stage.weights.bandBytes(chunk));
#pragma unroll
    for (int first = 0; first < kBands; first += kGroupWarps)
      if (const int band = first + warp; band < kBands)
        stage.weights.fetch(band, source.afterBands(Weights::kBands % kBands == 0 ? band : lesser(band, lastBand)),
                            chunk, filled);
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
    const WarpShare own = {share.firstChunk(), share.endChunk(), group * S.tile.groupBands, place.warp % kGroupWarps,
                           lane};
    const ResultWriter<S, kTokens> writer(step, pointers, share.tile, lane, share.split);
    float sums[S.tile.groupBands][kTokens / 8][4] = {};
    ProductsOf<S>::multiply(sums, own, cursor);
    constexpr int kLoads = kConsumers <= 2 ? 16 : 8; // as the registers allow
    writer.template write<kBandStrips, kLoads>(sums, ProductsOf<S>::kSumScale, own.firstBand * kBandStrips + own.strip);
  }
};

} // namespace mlac
