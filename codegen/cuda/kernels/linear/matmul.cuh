// A linear for many tokens, plain, for each head, or grouped by expert.
//
// A block takes a tile of tokens and channels, and walks K through a pipeline of asynchronous copies. Its warps share
// the tokens. Each fetches and dequantises its own strips, so no weight is dequantised twice in a block. Where there
// are too few tiles to fill the GPU, warps also divide K, and add their sums in a fixed order at the end.
#pragma once

#include "linear/results.cuh"

namespace mlac {

template <const auto &S> struct Matmul {
  using Pointers = PointersOf<S>;
  using Weights = WeightsOf<S>;

  static constexpr int kChannelWarps = S.tile.channelWarps, kWarps = S.threads() / kWarpLanes;
  static constexpr int kRows = S.tile.rows(), kStrips = S.tile.warpStrips, kFragments = kStrips * S.tile.octets;
  static constexpr int kStageChunks = S.tile.stageChunks(), kRounds = ceilDiv(Weights::kChunks, kStageChunks);
  using OwnTile = Tile<S>;

  struct Stage {
    alignas(128) InputLine input[kStageChunks * kRows];
    typename Weights::template Chunks<kWarps * kStrips * S.tile.warpChunks> weights;
  };
  union Shared {
    Stage stages[S.tile.stages];
    Floats<4> partials[S.tile.depthWarps == 1 ? 1 : kWarps * kFragments][kWarpLanes];
  };
  static_assert(sizeof(Shared) ==
                greater(S.tile.stages * padTo(S.tile.stageBytes(S.weights), 128), S.tile.partialBytes()));

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    OwnTile::awaitTable();
    // The grid is sized for the most tiles that any routing could make.
    if (const OwnTile tile = OwnTile::at(step, pointers, place.block);
        !OwnTile::kRouted || place.block < OwnTile::total(step, pointers))
      Matmul(place, pointers, shared, tile).run(step, pointers, tile);
  }

private:
  using Sums = float[kStrips][S.tile.octets][4];
  static constexpr bool kHasFewTokens = S.tile.octets <= 2;
  static constexpr float kSumScale = kHasFewTokens ? Weights::kSumScale : Weights::Reader::kSumScale;
  using Writer = ResultWriter<S, kRows>;

  MLAC_DEVICE Matmul(const Place &place, const Pointers &pointers, Shared &shared, const OwnTile &tile)
      : place(place), shared(shared), depthWarp(S.tile.depthWarps == 1 ? 0 : place.warp / kChannelWarps),
        channelWarp(place.warp - depthWarp * kChannelWarps) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip)
      sources[strip] = tile.locate(pointers, channelWarp * kStrips + strip);
  }

  MLAC_DEVICE void run(const Step &step, const Pointers &pointers, const OwnTile &tile) {
    for (int round = 0; round < lesser(S.tile.stages - 1, kRounds); ++round)
      fetchWeights(round, shared.stages[round]);
    const InputFetcher<S, kRows, kStageChunks, S.threads()> inputs(step, pointers, tile, place.thread);
    const Writer writer(step, pointers, tile, place.lane);
    if constexpr (OwnTile::kIsKnownEarly)
      ptx::awaitPrevious();
    for (int round = 0; round < S.tile.stages - 1; ++round) {
      if (round < kRounds)
        inputs.fetch(shared.stages[round].input, round * kStageChunks);
      ptx::commitCopies();
    }

    Sums sums = {};
#pragma unroll 1
    for (int round = 0, current = 0, drained = S.tile.stages - 1; round < kRounds; ++round) {
      ptx::awaitCopies<S.tile.stages - 2>();
      ptx::syncBlock();
      if (const int ahead = round + S.tile.stages - 1; ahead < kRounds) {
        fetchWeights(ahead, shared.stages[drained]);
        inputs.fetch(shared.stages[drained].input, ahead * kStageChunks);
      }
      ptx::commitCopies();
      multiply(sums, round, shared.stages[current]);
      drained = current;
      current = current + 1 == S.tile.stages ? 0 : current + 1;
    }
    if constexpr (S.tile.depthWarps > 1)
      addAcrossWarpsAndWrite(sums, writer);
    else
      writer.template write<1>(sums, kSumScale, channelWarp * kStrips);
  }

  /// Of one of the warp's chunks in a stage.
  MLAC_DEVICE int placeOf(int strip, int own) const { return (place.warp * kStrips + strip) * S.tile.warpChunks + own; }

  MLAC_DEVICE void fetchWeights(int round, Stage &stage) const {
    if (const int chunk = round * kStageChunks + depthWarp * S.tile.warpChunks;
        Weights::kChunks % kStageChunks == 0 || chunk < Weights::kChunks)
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip)
        fetchChunks<Weights, S.tile.warpChunks>(stage.weights, placeOf(strip, 0), sources[strip], chunk, place.lane);
  }

  MLAC_DEVICE void multiply(Sums &sums, int round, const Stage &stage) const {
#pragma unroll
    for (int i = 0; i < S.tile.warpChunks; ++i) {
      const int stageChunk = depthWarp * S.tile.warpChunks + i;
      const int chunk = round * kStageChunks + stageChunk;
      if (Weights::kChunks % kStageChunks != 0 && chunk >= Weights::kChunks)
        break;
      if constexpr (kHasFewTokens)
        multiplyFew(sums, stage.input + stageChunk * kRows, chunk, stage.weights, i);
      else
        multiplyMany(sums, stage.input + stageChunk * kRows, chunk, stage.weights, i);
    }
  }

  MLAC_DEVICE void multiplyFew(Sums &sums, const InputLine *lines, int chunk, const auto &weights, int own) const {
    OctetOperands b[S.tile.octets];
    loadOctets(b, lines, place.lane);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip)
      Weights::accumulate(sums[strip], weights.at(placeOf(strip, own)), chunk, place.lane, b);
  }

  MLAC_DEVICE void multiplyMany(Sums &sums, const InputLine *lines, int chunk, const auto &weights, int own) const {
    typename Weights::Reader readers[kStrips];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip)
      readers[strip].start(weights.at(placeOf(strip, own)), chunk, place.lane);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      unsigned a[2][kStrips][4];
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i)
        readers[i % kStrips].operands(a[i / kStrips][i % kStrips], weights.at(placeOf(i % kStrips, own)), chunk,
                                      2 * half + i / kStrips, place.lane);
#pragma unroll
      for (int octet = 0; octet < S.tile.octets; ++octet) {
        unsigned b[4];
        loadHalfOctet(b, lines, octet, half, place.lane);
#pragma unroll
        for (int i = 0; i < 2 * kStrips; ++i)
          ptx::mma<typename Weights::Operand>(sums[i % kStrips][octet], a[i / kStrips][i % kStrips], b[i / kStrips * 2],
                                              b[i / kStrips * 2 + 1]);
      }
    }
  }

  MLAC_DEVICE void addAcrossWarpsAndWrite(const Sums &sums, const Writer &writer) const {
    ptx::syncBlock();
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      const float (&mine)[4] = sums[i % kStrips][i / kStrips];
      shared.partials[place.warp * kFragments + i][place.lane] = {mine[0], mine[1], mine[2], mine[3]};
    }
    ptx::syncBlock();
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      if (i % S.tile.depthWarps != depthWarp)
        continue;
      float total[1][1][4] = {};
#pragma unroll
      for (int part = 0; part < S.tile.depthWarps; ++part) {
        const Floats<4> partial = shared.partials[(part * kChannelWarps + channelWarp) * kFragments + i][place.lane];
#pragma unroll
        for (int j = 0; j < 4; ++j)
          total[0][0][j] += partial.at[j];
      }
      writer.template write<1>(total, kSumScale, channelWarp * kStrips + i % kStrips, i / kStrips);
    }
  }

  const Place &place;
  Shared &shared;
  const int depthWarp, channelWarp;
  typename Weights::Source sources[kStrips] = {};
};

} // namespace mlac
