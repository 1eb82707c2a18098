// Causal flash attention over the paged cache, for any form of model.attention.
//
// A latent is too wide for one warp's registers, so several warps can share their 16 rows: each multiplies a part of
// the key, they add their scores through shared memory, and each then weighs a part of the value.
#pragma once

#include "decode_split.cuh"

namespace mlac {

template <class C> class Attention {
public:
  static constexpr int kWarps = C::kThreads / kWarpLanes, kBlockRows = 16 * kWarps / C::kColumnWarps;
  static constexpr int kKeyOctets = C::kTileKeys / 8;
  static constexpr int kKeySteps = ceilDiv(C::kKeyWidth, 16), kValueSteps = ceilDiv(C::kValueWidth, 16);
  static constexpr int kWarpKeySteps = ceilDiv(kKeySteps, C::kColumnWarps),
                       kWarpValueSteps = ceilDiv(kValueSteps, C::kColumnWarps);
  // A cached row in pieces of 16 bytes: those that it has, and those that whole steps of 16 entries read.
  static constexpr int kStoredPieces = greater(C::kKeyWidth, C::kValueOffset + C::kValueWidth) / 8;
  static constexpr int kReadPieces = greater(2 * kKeySteps, C::kValueOffset / 8 + 2 * kValueSteps);
  static_assert(kPageTokens % C::kTileKeys == 0, "a stage lies within a page");

  using Tile = QueryTile<C, kBlockRows>;
  /// An odd pitch spreads the same piece of 8 rows over all banks.
  using Stage = Vector<unsigned, 4>[C::kTileKeys][kReadPieces | 1];
  struct Shared {
    Stage stages[C::kStages];
    Floats<4> scores[C::kColumnWarps == 1 ? 1 : kWarps * kKeyOctets][kWarpLanes];
  };

  MLAC_DEVICE Attention(const Step &step, const Place &place, const typename C::Pointers &pointers, Shared &shared,
                        const Tile &tile)
      : step(step), place(place), pointers(pointers), shared(shared), tile(tile),
        columnWarp(place.warp % C::kColumnWarps),
        laneRow(tile.firstRow + place.warp / C::kColumnWarps * 16 + place.lane / 4),
        firstColumn(columnWarp * 16 * kWarpValueSteps) {}

  MLAC_DEVICE void attend() {
    // What earlier steps cached can be fetched while the kernel before still writes this step's rows.
    const int oldKeys = C::kExpands ? 0 : tile.sequence.context - tile.sequence.tokens;
    int firstPages[C::kStages];
#pragma unroll
    for (int i = 0; i < C::kStages; ++i) {
      firstPages[i] = pageOf(tile.firstKey + i * C::kTileKeys);
      fetch(shared.stages[i], tile.firstKey + i * C::kTileKeys, firstPages[i],
            [&](int key) { return key < oldKeys || key >= tile.endKey; });
    }
    const QuerySource<C> queries(pointers, tile, laneRow, columnWarp * 16 * kWarpKeySteps, place.lane);
    ptx::awaitPrevious();
    queries.load(query);
#pragma unroll
    for (int i = 0; i < C::kStages; ++i) {
      fetch(shared.stages[i], tile.firstKey + i * C::kTileKeys, firstPages[i],
            [&](int key) { return key >= oldKeys && key < tile.endKey; });
      ptx::commitCopies();
    }
    softmax.resume(pointers, tile, laneRow, firstColumn, place.lane);

#pragma unroll 1
    for (int key = tile.firstKey, i = 0; key < tile.endKey; key += C::kTileKeys, i = i + 1 == C::kStages ? 0 : i + 1) {
      const int nextKey = key + C::kStages * C::kTileKeys;
      const int nextPage = pageOf(nextKey);
      ptx::awaitCopies<C::kStages - 1>();
      ptx::syncBlock();
      Scores scores = {};
      unsigned weights[kKeyOctets / 2][4];
      score(scores, shared.stages[i]);
      softmax.weigh(weights, scores, tile, key, laneRow, place.lane);
      addValues(weights, shared.stages[i]);
      if (nextKey < tile.endKey)
        ptx::syncBlock();
      fetch(shared.stages[i], nextKey, nextPage, [](int) { return true; });
      ptx::commitCopies();
    }
  }

  template <class Split> MLAC_DEVICE void finishSplit(const Split &split) const {
    split.finish(softmax, pointers, laneRow, firstColumn, place.lane);
  }
  MLAC_DEVICE void finishPrompt() const {
    softmax.finishPrompt(step, pointers, tile, laneRow, firstColumn, place.lane);
  }

private:
  using Scores = float[4 * kKeyOctets];
  using Fragment = float[4];

  static MLAC_DEVICE Fragment &fragment(float *sums, int octet) {
    return *reinterpret_cast<Fragment *>(sums + 4 * octet);
  }
  MLAC_DEVICE int pageOf(int key) const {
    return step.pages[tile.sequence.firstPage + lesser(key, tile.endKey - 1) / kPageTokens];
  }

  /// Keys past the end become zeros, since their weight of 0 would not cancel a NaN in an unused slot.
  template <class Wanted> MLAC_DEVICE void fetch(Stage &to, int firstKey, int page, Wanted wanted) const {
    if (firstKey >= tile.endKey)
      return;
#pragma unroll
    for (int first = 0; first < C::kTileKeys; first += C::kThreads / 8) {
      const int row = first + place.thread / 8;
      const int key = firstKey + row;
      if (row >= C::kTileKeys || !wanted(key))
        continue;
      const KeyRow<C> from(step, pointers, tile, page, key);
#pragma unroll
      for (int start = 0; start < kReadPieces; start += 8)
        if (const int piece = start + place.thread % 8; start + 8 <= kReadPieces || piece < kReadPieces) {
          const bool isStored = start + 8 <= kStoredPieces || piece < kStoredPieces;
          ptx::copyAsync16(&to[row][piece], isStored ? from.at(8 * start, place.thread % 8 * 8) : from.cached,
                           isStored && key < tile.endKey ? 16 : 0);
        }
    }
  }

  MLAC_DEVICE void score(Scores &scores, const Stage &stage) const {
#pragma unroll
    for (int i = 0; i < kWarpKeySteps; ++i) {
      const int keyStep = columnWarp * kWarpKeySteps + i;
      if (kKeySteps % C::kColumnWarps != 0 && keyStep >= kKeySteps)
        break;
#pragma unroll
      for (int octet = 0; octet < kKeyOctets; octet += 2) {
        unsigned keys[4];
        ptx::loadMatrices(keys,
                          &stage[8 * (octet + place.lane / 16) + place.lane % 8][2 * keyStep + place.lane / 8 % 2]);
        ptx::mma<BFloat16>(fragment(scores, octet), query[i], keys[0], keys[1]);
        ptx::mma<BFloat16>(fragment(scores, octet + 1), query[i], keys[2], keys[3]);
      }
    }
    if constexpr (C::kColumnWarps > 1)
      addAcrossWarps(scores);
  }

  /// Each warp adds all parts in the same order, so they agree to the bit.
  MLAC_DEVICE void addAcrossWarps(Scores &scores) const {
#pragma unroll
    for (int octet = 0; octet < kKeyOctets; ++octet) {
      const Fragment &mine = fragment(scores, octet);
      shared.scores[place.warp * kKeyOctets + octet][place.lane] = {mine[0], mine[1], mine[2], mine[3]};
    }
    ptx::syncBlock();
#pragma unroll
    for (int i = 0; i < C::kColumnWarps * kKeyOctets; ++i) {
      const Floats<4> part = shared.scores[(place.warp - columnWarp) * kKeyOctets + i][place.lane];
      Fragment &total = fragment(scores, i % kKeyOctets);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        total[j] = i < kKeyOctets ? part.at[j] : total[j] + part.at[j];
    }
  }

  MLAC_DEVICE void addValues(const unsigned (&weights)[kKeyOctets / 2][4], const Stage &stage) {
#pragma unroll
    for (int keyStep = 0; keyStep < kKeyOctets / 2; ++keyStep)
#pragma unroll
      for (int i = 0; i < kWarpValueSteps; ++i) {
        const int valueStep = columnWarp * kWarpValueSteps + i;
        if (kValueSteps % C::kColumnWarps != 0 && valueStep >= kValueSteps)
          break;
        unsigned values[4];
        ptx::loadMatricesTransposed(
            values, &stage[16 * keyStep + place.lane % 16][C::kValueOffset / 8 + 2 * valueStep + place.lane / 16]);
        ptx::mma<BFloat16>(fragment(softmax.sums, 2 * i), weights[keyStep], values[0], values[1]);
        ptx::mma<BFloat16>(fragment(softmax.sums, 2 * i + 1), weights[keyStep], values[2], values[3]);
      }
  }

  const Step &step;
  const Place &place;
  const typename C::Pointers &pointers;
  Shared &shared;
  const Tile tile;
  const int columnWarp;
  const int laneRow;     ///< the lane's other row is 8 further on
  const int firstColumn; ///< of the warp's part of the value
  unsigned query[kWarpKeySteps][4] = {};
  RunningSoftmax<C, 2 * kWarpValueSteps> softmax;
};

/// One token for each sequence. Its context is split over blocks, whose partial results merge.cuh puts together.
template <class C> struct DecodeAttention {
  using Core = Attention<C>;
  using Shared = typename Core::Shared;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers,
                              Shared &shared) {
    ptx::releaseNext();
    const DecodeSplit<C, Core::kBlockRows> split(step, place.block);
    if (split.isEmpty())
      return idle();
    Core attention(step, place, pointers, shared, split.tile);
    attention.attend();
    attention.finishSplit(split);
  }
};

/// Prompt chunks, on top of whatever their sequences have cached.
template <class C> struct PromptAttention {
  using Core = Attention<C>;
  using Shared = typename Core::Shared;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers,
                              Shared &shared) {
    ptx::releaseNext();
    const auto tile = Core::Tile::ofPrompts(step, place.block);
    if (tile.firstKey >= tile.endKey)
      return; // some block has keys, waits for the kernel before, and so keeps the chain in order
    Core attention(step, place, pointers, shared, tile);
    attention.attend();
    attention.finishPrompt();
  }
};

} // namespace mlac
