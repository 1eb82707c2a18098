// A linear for many tokens, plain, for each head, or grouped by expert.
//
// A block takes a tile of tokens and channels, and walks K through a pipeline of asynchronous copies. Its warps share
// the tokens. Each fetches and dequantises its own strips, so no weight is dequantised twice in a block. Where there
// are too few tiles to fill the GPU, warps also divide K, and add their sums in a fixed order at the end.
#pragma once

#include "epilogue.cuh"
#include "weights.cuh"

namespace mlac {

template <class C> struct Matmul {
  using Pointers = typename C::Pointers;
  using Weights = typename C::Weights;
  using Operand = typename Weights::Operand;

  static constexpr int kWarps = C::kThreads / kWarpLanes, kChannelWarps = kWarps / C::kDepthWarps;
  static constexpr int kRows = 8 * C::kOctets, kStrips = C::kWarpStrips;
  static constexpr int kChannelTiles = ceilDiv(Weights::kStrips, kChannelWarps *kStrips);
  static constexpr int kStageChunks = C::kDepthWarps * C::kWarpChunks,
                       kRounds = ceilDiv(Weights::kChunks, kStageChunks);
  static constexpr bool kRouted = C::kSlots > 0;
  static_assert(C::Input::kAlign == 8 && kIsSame<typename C::Input::Element, Operand>);

  struct Stage {
    /// A line is a token's 64 inputs in 8 pieces of 16 bytes. Piece p of row r lies at p ^ (r % 8), so that the same
    /// piece of 8 rows covers all banks.
    alignas(128) Words input[kStageChunks * kRows][8];
    typename Weights::Chunk weights[kWarps][C::kWarpChunks][kStrips];
  };
  struct Shared {
    union {
      Stage stages[C::kStages];
      Floats<4> partials[C::kDepthWarps == 1 ? 1 : kWarps * kStrips * C::kOctets][kWarpLanes];
    };
    int items[kRows];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    ptx::releaseNext();
    if constexpr (kRouted) {
      ptx::awaitPrevious();
      const auto *tiles = static_cast<const ExpertTile *>(pointers.tiles);
      const int index = place.block / kChannelTiles;
      if (const ExpertTile tile = tiles[1 + index]; index < tiles[0].count)
        Matmul(step, place, pointers, shared, tile, place.block % kChannelTiles).run();
    } else {
      // Blocks that run at the same time cover a square of tiles, whose inputs and weights then stay in the L2 cache.
      constexpr int kSpan = 16;
      const int rows = rowCount<C>(step);
      const int rowTiles = ceilDiv(rows, kRows);
      const int index = place.block % (rowTiles * kChannelTiles);
      const int spanStart = index / (kSpan * kChannelTiles) * kSpan;
      const int span = lesser(kSpan, rowTiles - spanStart);
      const int within = index - spanStart * kChannelTiles;
      const int first = (spanStart + within % span) * kRows;
      const ExpertTile tile = {place.block / (rowTiles * kChannelTiles), first, lesser(kRows, rows - first)};
      Matmul(step, place, pointers, shared, tile, within / span).run();
    }
  }

private:
  static constexpr int kLinesAtOnce = C::kThreads / 8, kThreadLines = ceilDiv(kStageChunks * kRows, kLinesAtOnce);
  static constexpr int kThreadRows = ceilDiv(kRows, kLinesAtOnce); ///< the different rows among a thread's lines
  static_assert(kRows % kLinesAtOnce == 0 || kLinesAtOnce % kRows == 0);
  using Sums = float[kStrips][C::kOctets][4];

  MLAC_DEVICE Matmul(const Step &step, const Place &place, const Pointers &pointers, Shared &shared, ExpertTile tile,
                     int channelTile)
      : step(step), place(place), pointers(pointers), shared(shared), tile(tile),
        matrix(static_cast<const char *>(pointers.weights) + tile.matrix * Weights::kMatrixBytes),
        depthWarp(C::kDepthWarps == 1 ? 0 : place.warp / kChannelWarps),
        firstStrip((channelTile * kChannelWarps + place.warp % kChannelWarps) * kStrips) {}

  MLAC_DEVICE void run() {
    for (int round = 0; round < C::kStages - 1; ++round)
      fetchWeights(round, shared.stages[round]);
    if constexpr (!kRouted)
      ptx::awaitPrevious();
    locateInputs();
    for (int round = 0; round < C::kStages - 1; ++round) {
      fetchInputs(round, shared.stages[round]);
      ptx::commitCopies();
    }

    Sums sums = {};
#pragma unroll 1
    for (int round = 0, current = 0, drained = C::kStages - 1; round < kRounds; ++round) {
      ptx::awaitCopies<C::kStages - 2>();
      ptx::syncBlock();
      fetchWeights(round + C::kStages - 1, shared.stages[drained]);
      fetchInputs(round + C::kStages - 1, shared.stages[drained]);
      ptx::commitCopies();
      multiply(sums, round, shared.stages[current]);
      drained = current;
      current = current + 1 == C::kStages ? 0 : current + 1;
    }
    if constexpr (C::kDepthWarps == 1)
      finishAll(sums);
    else
      addAcrossWarpsAndFinish(sums);
  }

  // An item is a row of the step, or with experts a (token, slot) pair.
  MLAC_DEVICE int itemAt(int row) const {
    if constexpr (kRouted)
      return static_cast<const int *>(pointers.order)[tile.first + row];
    return tile.first + row;
  }
  static MLAC_DEVICE int rowOf(unsigned item) { return item / greater(C::kSlots, 1); }
  MLAC_DEVICE int headOf(unsigned item) const { return kRouted ? item % greater(C::kSlots, 1) : tile.matrix; }
  MLAC_DEVICE unsigned lineAt(int index) const {
    return index * kLinesAtOnce + static_cast<unsigned>(place.thread) / 8;
  }

  /// Rows past the tile's end repeat its last, and are dropped at the end.
  MLAC_DEVICE void locateInputs() {
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) {
      const int item = itemAt(lesser(lineAt(i) % kRows, tile.count - 1));
      inputOffsets[i] = static_cast<unsigned>(C::Input::offset(rowOf(item), headOf(item)));
    }
    if constexpr (kRouted)
      for (int row = place.thread; row < tile.count; row += C::kThreads)
        shared.items[row] = itemAt(row);
  }

  MLAC_DEVICE void fetchInputs(int round, Stage &stage) const {
    const unsigned piece = static_cast<unsigned>(place.thread) % 8;
    Words *to = &stage.input[lineAt(0)][piece ^ lineAt(0) % 8];
#pragma unroll
    for (int i = 0; i < kThreadLines; ++i) {
      const int chunk = round * kStageChunks + (kStageChunks == 1 ? 0 : lineAt(i) / kRows);
      const int k = chunk * kChunkDepth + 8 * piece;
      if (chunk >= Weights::kChunks || (kStageChunks * kRows % kLinesAtOnce != 0 && lineAt(i) >= kStageChunks * kRows))
        break;
      const Operand *from = static_cast<const Operand *>(pointers.input) +
                            (inputOffsets[i % kThreadRows] + (C::kDepth % kChunkDepth == 0 || k < C::kDepth ? k : 0));
      if constexpr (C::kDepth % kChunkDepth == 0)
        ptx::copyAsync16(to + 8 * kLinesAtOnce * i, from);
      else
        ptx::copyAsync16(to + 8 * kLinesAtOnce * i, from, 2 * greater(lesser(C::kDepth - k, 8), 0));
    }
  }

  MLAC_DEVICE void fetchWeights(int round, Stage &stage) const {
    constexpr bool kHasSpareStrips = Weights::kStrips % (kChannelWarps * kStrips) != 0;
#pragma unroll
    for (int i = 0; i < C::kWarpChunks; ++i)
      if (const int chunk = round * kStageChunks + depthWarp * C::kWarpChunks + i; chunk < Weights::kChunks)
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip)
          Weights::fetch(stage.weights[place.warp][i][strip], matrix,
                         kHasSpareStrips ? lesser(firstStrip + strip, Weights::kStrips - 1) : firstStrip + strip, chunk,
                         place.lane);
  }

  /// The B operands of 8 tokens for two steps.
  MLAC_DEVICE void loadInputs(unsigned *b, const Stage &stage, int stageChunk, int octet, int half) const {
    const int row = place.lane % 8;
    ptx::loadMatrices(b, &stage.input[stageChunk * kRows + 8 * octet + row][(4 * half + place.lane / 8) ^ row]);
  }

  MLAC_DEVICE void multiply(Sums &sums, int round, const Stage &stage) const {
#pragma unroll
    for (int i = 0; i < C::kWarpChunks; ++i) {
      const int stageChunk = depthWarp * C::kWarpChunks + i;
      const int chunk = round * kStageChunks + stageChunk;
      if (Weights::kChunks % kStageChunks != 0 && chunk >= Weights::kChunks)
        break;
      if constexpr (C::kOctets <= 2)
        multiplyFew(sums, stage, stageChunk, chunk, stage.weights[place.warp][i]);
      else
        multiplyMany(sums, stage, stageChunk, chunk, stage.weights[place.warp][i]);
    }
  }

  MLAC_DEVICE void multiplyFew(Sums &sums, const Stage &stage, int stageChunk, int chunk,
                               const typename Weights::Chunk *strips) const {
    OctetOperands b[C::kOctets];
#pragma unroll
    for (int i = 0; i < 2 * C::kOctets; ++i)
      loadInputs(b[i / 2] + 4 * (i % 2), stage, stageChunk, i / 2, i % 2);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip)
      Weights::accumulate(sums[strip], strips[strip], chunk, place.lane, b, 1.0F);
  }

  MLAC_DEVICE void multiplyMany(Sums &sums, const Stage &stage, int stageChunk, int chunk,
                                const typename Weights::Chunk *strips) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      unsigned a[2][kStrips][4];
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i)
        Weights::operands(a[i / kStrips][i % kStrips], strips[i % kStrips], chunk, 2 * half + i / kStrips, place.lane);
#pragma unroll
      for (int octet = 0; octet < C::kOctets; ++octet) {
        unsigned b[4];
        loadInputs(b, stage, stageChunk, octet, half);
#pragma unroll
        for (int i = 0; i < 2 * kStrips; ++i)
          ptx::mma<Operand>(sums[i % kStrips][octet], a[i / kStrips][i % kStrips], b[i / kStrips * 2],
                            b[i / kStrips * 2 + 1]);
      }
    }
  }

  /// A lane holds two channels of two tokens.
  MLAC_DEVICE void finish(const float (&sums)[4], int strip, int octet) const {
    const int channel = (firstStrip + strip) * kStripChannels + place.lane / 4 * 2;
    if (C::kChannels % (kChannelWarps * kStrips * kStripChannels) != 0 && channel >= C::kChannels)
      return;
#pragma unroll
    for (int i = 0; i < 2; ++i)
      if (const int row = 8 * octet + place.lane % 4 * 2 + i; row < tile.count) {
        const int item = kRouted ? shared.items[row] : tile.first + row;
        Epilogue<C>::finish(step, pointers, rowOf(item), headOf(item), channel, {sums[i], sums[i + 2]},
                            Epilogue<C>::loadResidual(pointers, rowOf(item), channel));
      }
  }

  MLAC_DEVICE void finishAll(const Sums &sums) const {
#pragma unroll
    for (int i = 0; i < kStrips * C::kOctets; ++i)
      finish(sums[i % kStrips][i / kStrips], i % kStrips, i / kStrips);
  }

  MLAC_DEVICE void addAcrossWarpsAndFinish(const Sums &sums) const {
    constexpr int kFragments = kStrips * C::kOctets;
    ptx::syncBlock();
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      const float (&mine)[4] = sums[i % kStrips][i / kStrips];
      shared.partials[place.warp * kFragments + i][place.lane] = {mine[0], mine[1], mine[2], mine[3]};
    }
    ptx::syncBlock();
    for (int i = depthWarp; i < kFragments; i += C::kDepthWarps) {
      Floats<4> total = {};
#pragma unroll
      for (int part = 0; part < C::kDepthWarps; ++part) {
        const Floats<4> partial =
            shared.partials[(part * kChannelWarps + place.warp % kChannelWarps) * kFragments + i][place.lane];
#pragma unroll
        for (int j = 0; j < 4; ++j)
          total.at[j] += partial.at[j];
      }
      finish(total.at, i % kStrips, i / kStrips);
    }
  }

  const Step &step;
  const Place &place;
  const Pointers &pointers;
  Shared &shared;
  const ExpertTile tile;
  const char *const matrix;
  const int depthWarp, firstStrip;
  unsigned inputOffsets[kThreadRows] = {};
};

} // namespace mlac
