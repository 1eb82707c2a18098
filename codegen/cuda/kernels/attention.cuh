// Causal flash attention over the paged cache, for any form of model.attention.
//
// The query heads that share a cached head, of one token after another, are the rows of the tensor cores' tiles. So
// latent attention reads each cached row once for all its heads. A warp takes 16 rows. A latent is too wide for one
// warp's registers, so several warps can share the rows: each multiplies a part of the key, they add their scores
// through shared memory, and each then weighs a part of the value.
#pragma once

#include "merge.cuh"

namespace mlac {

template <class C> class Attention {
public:
  static constexpr int kWarps = C::kThreads / kWarpLanes, kBlockRows = 16 * kWarps / C::kColumnWarps;
  static constexpr int kGroupHeads = C::kHeads / C::kCachedHeads, kKeyOctets = C::kTileKeys / 8;
  static constexpr int kKeySteps = ceilDiv(C::kKeyWidth, 16), kValueSteps = ceilDiv(C::kValueWidth, 16);
  // A cached row in pieces of 16 bytes: those that it has, and those that whole steps of 16 entries read.
  static constexpr int kStoredPieces = greater(C::kKeyWidth, C::kValueOffset + C::kValueWidth) / 8;
  static constexpr int kReadPieces = greater(2 * kKeySteps, C::kValueOffset / 8 + 2 * kValueSteps);
  static_assert(kPageTokens % C::kTileKeys == 0, "a tile lies within a page");

  /// An odd pitch spreads the same piece of 8 rows over all banks.
  using Tile = Vector<unsigned, 4>[C::kTileKeys][kReadPieces | 1];
  struct Shared {
    Tile tiles[C::kStages];
    Floats<4> scores[C::kColumnWarps == 1 ? 1 : kWarps * kKeyOctets][kWarpLanes];
  };

  /// The block takes the sequence's rows from `firstRow` on.
  MLAC_DEVICE Attention(const Step &step, const Place &place, const typename C::Pointers &pointers, Shared &shared,
                        const StepSequence &sequence, int cachedHead, int firstRow)
      : place(place), pointers(pointers), shared(shared), sequence(sequence), pages(step.pages + sequence.firstPage),
        cachedHead(cachedHead), columnWarp(place.warp % C::kColumnWarps),
        laneRow(firstRow + place.warp / C::kColumnWarps * 16 + place.lane / 4), firstPosition(positionOf(firstRow)),
        endKey(positionOf(firstRow + kBlockRows - 1) + 1) {}

  MLAC_DEVICE int tilesInReach() const { return ceilDiv(endKey, C::kTileKeys); }

  MLAC_DEVICE void attend(int firstTile, int endTile) {
    // What earlier steps cached can be fetched while the kernel before still writes this step's rows.
    const int oldKeys = sequence.context - sequence.tokens;
    int firstPages[C::kStages];
#pragma unroll
    for (int stage = 0; stage < C::kStages; ++stage) {
      firstPages[stage] = pageOf(lesser(firstTile + stage, endTile - 1));
      if (firstTile + stage < endTile)
        fetch(shared.tiles[stage], firstTile + stage, firstPages[stage],
              [&](int key) { return key < oldKeys || key >= endKey; });
    }
    ptx::awaitPrevious();
#pragma unroll
    for (int stage = 0; stage < C::kStages; ++stage) {
      if (firstTile + stage < endTile)
        fetch(shared.tiles[stage], firstTile + stage, firstPages[stage],
              [&](int key) { return key >= oldKeys && key < endKey; });
      ptx::commitCopies();
    }
    loadQuery();

#pragma unroll 1
    for (int tile = firstTile, stage = 0; tile < endTile; ++tile, stage = stage + 1 == C::kStages ? 0 : stage + 1) {
      const int next = tile + C::kStages;
      const int nextPage = pageOf(lesser(next, endTile - 1));
      ptx::awaitCopies<C::kStages - 1>();
      ptx::syncBlock();
      Scores scores = {};
      score(scores, shared.tiles[stage]);
      if ((tile + 1) * C::kTileKeys > firstPosition + 1)
        mask(scores, tile);
      weigh(scores, shared.tiles[stage]);
      if (next < endTile) {
        ptx::syncBlock();
        fetch(shared.tiles[stage], next, nextPage, [](int) { return true; });
      }
      ptx::commitCopies();
    }
  }

  /// Calls `write(token, head, column, two values)` for this lane's results, and `note(head, log2 of the sum)`
  /// on one lane for each row.
  template <class Write, class Note> MLAC_DEVICE void finish(Write write, Note note) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = laneRow + 8 * half;
      float total = totals[half] + ptx::shuffleXor(totals[half], 1);
      total += ptx::shuffleXor(total, 2);
      if (row >= sequence.tokens * kGroupHeads)
        continue;
      const float factor = ptx::reciprocal(total);
#pragma unroll
      for (int octet = 0; octet < 2 * kWarpValueSteps; ++octet)
        if (const int column = columnWarp * 16 * kWarpValueSteps + 8 * octet + place.lane % 4 * 2;
            kValuesDivide || column < C::kValueWidth)
          write(tokenOf(row), headOf(row), column,
                Floats<2>{sums[octet][2 * half] * factor, sums[octet][2 * half + 1] * factor});
      if (columnWarp == 0 && place.lane % 4 == 0)
        note(headOf(row), tops[half] * kScoreFactor + ptx::log2(total));
    }
  }

private:
  static constexpr int kWarpKeySteps = ceilDiv(kKeySteps, C::kColumnWarps),
                       kWarpValueSteps = ceilDiv(kValueSteps, C::kColumnWarps);
  static constexpr bool kKeysDivide = C::kKeyWidth % (16 * C::kColumnWarps) == 0;
  static constexpr bool kValuesDivide = C::kValueWidth % (16 * C::kColumnWarps) == 0;
  /// Scores stay unscaled until the exponent, where the factor is free. Its sign goes into the query.
  static constexpr float kScoreFactor = C::kScale == 0 ? 1e-20F : (C::kScale < 0 ? -C::kScale : C::kScale) * kLog2E;
  using Scores = float[kKeyOctets][4];

  /// Rows past the sequence's last count as its last token's.
  MLAC_DEVICE int indexOf(unsigned row) const { return lesser(row / kGroupHeads, sequence.tokens - 1); }
  MLAC_DEVICE int positionOf(int row) const { return sequence.context - sequence.tokens + indexOf(row); }
  MLAC_DEVICE int tokenOf(int row) const { return sequence.firstToken + indexOf(row); }
  MLAC_DEVICE int headOf(unsigned row) const { return cachedHead * kGroupHeads + row % kGroupHeads; }
  MLAC_DEVICE int pageOf(unsigned tile) const { return pages[tile * C::kTileKeys / kPageTokens]; }

  /// Keys past the end become zeros, since their weight of 0 would not cancel a NaN in an unused slot.
  template <class Wanted> MLAC_DEVICE void fetch(Tile &to, int tile, int page, Wanted wanted) const {
#pragma unroll
    for (int first = 0; first < C::kTileKeys; first += C::kThreads / 8) {
      const int row = first + place.thread / 8;
      const int key = tile * C::kTileKeys + row;
      if (row >= C::kTileKeys || !wanted(key))
        continue;
      const BFloat16 *from = C::Cache::from(pointers.cache, page * kPageTokens + key % kPageTokens, cachedHead);
#pragma unroll
      for (int start = 0; start < kReadPieces; start += 8)
        if (const int piece = start + place.thread % 8; start + 8 <= kReadPieces || piece < kReadPieces) {
          const bool isStored = start + 8 <= kStoredPieces || piece < kStoredPieces;
          ptx::copyAsync16(&to[row][piece], from + (isStored ? 8 * piece : 0), isStored && key < endKey ? 16 : 0);
        }
    }
  }

  MLAC_DEVICE void loadQuery() {
#pragma unroll
    for (int i = 0; i < 4 * kWarpKeySteps; ++i) {
      const int r = i % 4;
      const int row = laneRow + 8 * (r % 2);
      const int column = 16 * (columnWarp * kWarpKeySteps + i / 4) + 8 * (r / 2) + place.lane % 4 * 2;
      const BFloat16 *from = C::Query::from(pointers.query, tokenOf(row), headOf(row)) + column;
      query[i / 4][r] = kKeysDivide || column < C::kKeyWidth ? *reinterpret_cast<const unsigned *>(from) : 0;
      if constexpr (C::kScale < 0)
        query[i / 4][r] ^= 0x80008000U;
    }
  }

  MLAC_DEVICE void score(Scores &scores, const Tile &tile) const {
#pragma unroll
    for (int i = 0; i < kWarpKeySteps; ++i) {
      const int step = columnWarp * kWarpKeySteps + i;
      if (!kKeysDivide && step >= kKeySteps)
        break;
#pragma unroll
      for (int octet = 0; octet < kKeyOctets; octet += 2) {
        unsigned keys[4];
        ptx::loadMatrices(keys, &tile[8 * (octet + place.lane / 16) + place.lane % 8][2 * step + place.lane / 8 % 2]);
        ptx::mma<BFloat16>(scores[octet], query[i], keys[0], keys[1]);
        ptx::mma<BFloat16>(scores[octet + 1], query[i], keys[2], keys[3]);
      }
    }
    if constexpr (C::kColumnWarps > 1)
      addAcrossWarps(scores);
  }

  /// Each warp adds all parts in the same order, so they agree to the bit.
  MLAC_DEVICE void addAcrossWarps(Scores &scores) const {
#pragma unroll
    for (int octet = 0; octet < kKeyOctets; ++octet)
      shared.scores[place.warp * kKeyOctets + octet][place.lane] = {scores[octet][0], scores[octet][1],
                                                                    scores[octet][2], scores[octet][3]};
    ptx::syncBlock();
#pragma unroll
    for (int i = 0; i < C::kColumnWarps * kKeyOctets; ++i) {
      const Floats<4> part = shared.scores[(place.warp - columnWarp) * kKeyOctets + i][place.lane];
#pragma unroll
      for (int j = 0; j < 4; ++j)
        scores[i % kKeyOctets][j] = i < kKeyOctets ? part.at[j] : scores[i % kKeyOctets][j] + part.at[j];
    }
  }

  MLAC_DEVICE void mask(Scores &scores, int tile) const {
#pragma unroll
    for (int i = 0; i < 4 * kKeyOctets; ++i)
      if (tile * C::kTileKeys + i / 4 * 8 + place.lane % 4 * 2 + i % 2 > positionOf(laneRow + i % 4 / 2 * 8))
        scores[i / 4][i % 4] = -ptx::floatOf(0x7f800000U);
  }

  /// Turns the scores of one of the lane's two rows into weights relative to the highest score so far.
  MLAC_DEVICE void exponentiate(Scores &scores, int half) {
    float top = tops[half];
#pragma unroll
    for (int i = 0; i < 2 * kKeyOctets; ++i)
      top = ptx::larger(top, scores[i / 2][2 * half + i % 2]);
    top = ptx::larger(top, ptx::shuffleXor(top, 1));
    top = ptx::larger(top, ptx::shuffleXor(top, 2));
    const float kept = ptx::exp2((tops[half] - top) * kScoreFactor);
    tops[half] = top;
    totals[half] *= kept;
#pragma unroll
    for (int i = 0; i < 2 * kKeyOctets; ++i) {
      float &value = scores[i / 2][2 * half + i % 2];
      value = ptx::exp2(ptx::fma(value, kScoreFactor, -top * kScoreFactor));
      totals[half] += value;
    }
#pragma unroll
    for (int i = 0; i < 4 * kWarpValueSteps; ++i)
      sums[i / 2][2 * half + i % 2] *= kept;
  }

  MLAC_DEVICE void weigh(Scores &scores, const Tile &tile) {
    exponentiate(scores, 0);
    exponentiate(scores, 1);
#pragma unroll
    for (int octet = 0; octet < kKeyOctets; octet += 2) {
      // Two neighbouring tiles of sums, narrowed, are one A operand.
      unsigned weights[4];
#pragma unroll
      for (int r = 0; r < 4; ++r)
        weights[r] = ptx::roundPair<BFloat16>(scores[octet + r / 2][r % 2 * 2], scores[octet + r / 2][r % 2 * 2 + 1]);
#pragma unroll
      for (int i = 0; i < kWarpValueSteps; ++i) {
        const int step = columnWarp * kWarpValueSteps + i;
        if (!kValuesDivide && step >= kValueSteps)
          break;
        unsigned values[4];
        ptx::loadMatricesTransposed(
            values, &tile[8 * octet + place.lane % 16][C::kValueOffset / 8 + 2 * step + place.lane / 16]);
        ptx::mma<BFloat16>(sums[2 * i], weights, values[0], values[1]);
        ptx::mma<BFloat16>(sums[2 * i + 1], weights, values[2], values[3]);
      }
    }
  }

  const Place &place;
  const typename C::Pointers &pointers;
  Shared &shared;
  const StepSequence sequence;
  const int *const pages;
  const int cachedHead, columnWarp;
  const int laneRow; ///< the lane's other row is 8 further on
  const int firstPosition, endKey;

  unsigned query[kWarpKeySteps][4] = {};
  float sums[2 * kWarpValueSteps][4] = {};
  float tops[2] = {-1e30F, -1e30F};
  float totals[2] = {}; ///< this lane's part of each row's sum of weights
};

/// One token for each sequence. Its context is split over blocks, whose partial results merge.cuh puts together.
template <class C> struct DecodeAttention {
  using Core = Attention<C>;
  using Shared = typename Core::Shared;
  using Splitting = typename C::Splitting;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers,
                              Shared &shared) {
    ptx::releaseNext();
    const int unit = place.block % Splitting::kUnits;
    const int index = place.block / Splitting::kUnits % step.decodes;
    const int split = place.block / Splitting::kUnits / step.decodes;
    const StepSequence sequence = step.sequenceList[index];
    const Splitting splitting(step, index, sequence.context);
    if (split >= splitting.used)
      return; // split 0 waits for the kernel before, and so keeps the chain in order

    Core attention(step, place, pointers, shared, {sequence.firstToken, 1, sequence.context, sequence.firstPage},
                   unit % C::kCachedHeads, unit / C::kCachedHeads * Core::kBlockRows);
    attention.attend(split * splitting.tilesEach, lesser((split + 1) * splitting.tilesEach, attention.tilesInReach()));
    attention.finish(
        [&](int, int head, int column, const Floats<2> &values) {
          store(static_cast<float *>(pointers.partials) + splitting.rowOf(split, head) * C::kValueWidth + column,
                values);
        },
        [&](int head, float log) { static_cast<float *>(pointers.logSums)[splitting.rowOf(split, head)] = log; });
  }
};

/// Prompt chunks, on top of whatever their sequences have cached.
template <class C> struct PromptAttention {
  using Core = Attention<C>;
  using Shared = typename Core::Shared;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers,
                              Shared &shared) {
    ptx::releaseNext();
    int tile = place.block / C::kCachedHeads;
    for (int index = step.decodes; index < step.sequences; ++index) {
      const StepSequence sequence = step.sequenceList[index];
      const int tiles = ceilDiv(sequence.tokens * Core::kGroupHeads, Core::kBlockRows);
      if (tile < tiles) {
        // The last rows see the most keys, so they start first.
        attend(step,
               Core(step, place, pointers, shared, sequence, place.block % C::kCachedHeads,
                    (tiles - 1 - tile) * Core::kBlockRows),
               pointers);
        return;
      }
      tile -= tiles;
    }
  }

private:
  static MLAC_DEVICE void attend(const Step &step, Core &&attention, const typename C::Pointers &pointers) {
    attention.attend(0, attention.tilesInReach());
    attention.finish(
        [&](int token, int head, int column, const Floats<2> &values) {
          auto *to = C::Output::to(pointers.output, step, token, head) + column;
          if constexpr (C::Output::kAlign % 2 == 0) {
            store(to, values);
          } else {
            store<1>(to, {values.at[0]});
            store<1>(to + 1, {values.at[1]});
          }
        },
        [](int, float) {});
  }
};

} // namespace mlac
