// The indexer's scores, and each worker's share of the ranking. A worker is a warp, and needs no other.
//
// Keys are the rows of the tensor cores' tiles and heads their columns, so the sum over the heads stays in a quad of
// lanes. A lane loads 8 neighbours of a key or of a head. They stand in another order than mma's, but in the same for
// both operands. A block's warps take neighbouring tokens, and so find each other's keys in the L1 cache.
#pragma once

#include "sparse/ranking.cuh"

namespace mlac {

template <const auto &S> class IndexScores {
public:
  static constexpr int kWarps = IndexScoresSpec::kWarps, kOctets = ceilDiv(S.heads, 8);
  struct WarpShared {
    Floats<2> headWeights[4 * kOctets];
    RadixSelect<1>::Shared select;
  };
  struct Shared {
    WarpShared warps[kWarps];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    idle();
    const RankedTokens<S> tokens(step);
    const int worker = place.block * kWarps + place.warp;
#pragma unroll 1
    for (int task = worker; task < tokens.count * tokens.splits; task += tokens.workers) {
      const int own = task % tokens.count;
      const int split = task / tokens.count;
      const RankedRows<S> rows(step, tokens.first + own, tokens.splits);
      const int list =
          tokens.splits == 1 ? worker * kCapacity : own * tokens.splits * kCapacity + split * rows.listLength;
      IndexScores(step, pointers, shared.warps[place.warp], place.lane, tokens.first + own, list).take(rows, split);
    }
  }

private:
  static constexpr int kTileRows = Ranking::kTileRows, kCapacity = S.ranking.capacity();
  static constexpr int kPieces = ceilDiv(S.width, 32); ///< of a lane
  /// Sums in flight, which hide each other's latency.
  static constexpr int kChains = commonDivisor(kOctets, 4);
  using Pieces = Vector<unsigned, 4>[kPieces];

  /// A lane's part of two keys, 8 rows apart.
  struct Keys {
    Pieces pieces[2];
    int slots[2];
  };

  MLAC_DEVICE IndexScores(const Step &step, const PointersOf<S> &pointers, WarpShared &shared, int lane, int token,
                          int list)
      : step(step), pointers(pointers), shared(shared), lane(lane), token(token), list(list),
        firstPage(sequenceAt<S.ranking.group>(step, sequenceOf(step, token)).firstPage) {}

  MLAC_DEVICE int *selection() const { return pointers.selection + Offset{token} * S.ranking.kept; }

  MLAC_DEVICE void take(const RankedRows<S> &rows, int split) {
    int first = split * rows.splitRows;
    const int end = lesser(first + rows.splitRows, rows.count);
    if (rows.areAllKept()) {
      for (int row = first + lane; row < end; row += kWarpLanes)
        selection()[row] = cacheSlot<S.ranking.tokensPerRow>(step, firstPage, row);
      return;
    }
    if (first >= end)
      return;
    loadQuery();
#pragma unroll 1
    while ((first = listUntilFull(first, end)) < end) {
      threshold = keepBest([&](int index, unsigned score, int slot) {
        pointers.listedScores[list + index] = score;
        pointers.listedSlots[list + index] = slot;
      });
      listed = S.ranking.kept;
      ptx::syncWarp();
    }
    if (rows.usedSplits == 1)
      keepBest([&](int index, unsigned, int slot) { selection()[index] = slot; });
    else
      fillUpTo(rows.listLength);
  }

  MLAC_DEVICE void loadPieces(Pieces &pieces, const BFloat16 *row) const {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int column = 32 * i + 8 * (lane % 4);
      pieces[i] = 32 * i + 32 <= S.width || column < S.width
                      ? *reinterpret_cast<const Vector<unsigned, 4> *>(row + column)
                      : Vector<unsigned, 4>{};
    }
  }

  /// Spare heads repeat the last, and have no weight.
  MLAC_DEVICE void loadQuery() {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      loadPieces(query[octet], RowsOf<S.query>::from(pointers.query, token, lesser(8 * octet + lane / 4, S.heads - 1)));
    const auto *weights = RowsOf<S.headWeights>::from(pointers.headWeights, token);
    ptx::syncWarp();
    for (int head = lane; head < 8 * kOctets; head += kWarpLanes)
      shared.headWeights[head / 2].at[head % 2] = head < S.heads ? toFloat(weights[head]) : 0;
    ptx::syncWarp();
  }

  MLAC_DEVICE Keys loadKeys(int first, int end) const {
    Keys keys;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      keys.slots[half] =
          cacheSlot<S.ranking.tokensPerRow>(step, firstPage, lesser(first + 8 * half + lane / 4, end - 1));
      loadPieces(keys.pieces[half], RowsOf<S.keys>::from(pointers.keys, keys.slots[half]));
    }
    return keys;
  }

  /// Returns the row at which it has stopped. The next keys are in flight while it scores these.
  MLAC_DEVICE int listUntilFull(int first, int end) {
    Keys next = loadKeys(first, end);
#pragma unroll 1
    do {
      const Keys keys = next;
      next = loadKeys(first + kTileRows, end);
      const Floats<2> scores = score(keys);
#pragma unroll
      for (int half = 0; half < 2; ++half)
        offer(scores.at[half], keys.slots[half], lane % 4 == 0 && first + 8 * half + lane / 4 < end);
      first += kTileRows;
    } while (first < end && listed + kTileRows <= kCapacity);
    return first;
  }

  MLAC_DEVICE Floats<2> score(const Keys &keys) const {
    Floats<2> scores = {};
#pragma unroll
    for (int octet = 0; octet < kOctets; octet += kChains) {
      float products[kChains][4] = {};
#pragma unroll
      for (int word = 0; word < 4 * kPieces; word += 2) {
        const unsigned *upper = keys.pieces[0][word / 4].at + word % 4;
        const unsigned *lower = keys.pieces[1][word / 4].at + word % 4;
#pragma unroll
        for (int chain = 0; chain < kChains; ++chain) {
          const unsigned *head = query[octet + chain][word / 4].at + word % 4;
          ptx::mma<BFloat16>(products[chain], {upper[0], lower[0], upper[1], lower[1]}, head[0], head[1]);
        }
      }
#pragma unroll
      for (int chain = 0; chain < kChains; ++chain) {
        const Floats<2> weights = shared.headWeights[4 * (octet + chain) + lane % 4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          scores.at[i / 2] += weights.at[i % 2] * ptx::larger(products[chain][i], 0);
      }
    }
    for (float &sum : scores.at) {
      sum += ptx::shuffleXor(sum, 1);
      sum += ptx::shuffleXor(sum, 2);
    }
    return scores;
  }

  /// Any score, a NaN too, beats the first threshold, so the choice is always valid.
  MLAC_DEVICE void offer(float score, int slot, bool exists) {
    const unsigned ordered = toOrdered(score) == 0 ? 1 : toOrdered(score);
    const bool isListed = exists && ordered > threshold;
    const unsigned lanes = ptx::ballot(isListed);
    if (const int index = list + listed + ptx::countOnes(lanes & ((1U << lane) - 1)); isListed) {
      pointers.listedScores[index] = ordered;
      pointers.listedSlots[index] = slot;
    }
    listed += ptx::countOnes(lanes);
  }

  MLAC_DEVICE void fillUpTo(int length) const {
    for (int index = listed + lane; index < length; index += kWarpLanes)
      pointers.listedScores[list + index] = 0;
  }

  template <class Keep> MLAC_DEVICE unsigned keepBest(Keep keep) const {
    fillUpTo(padTo(listed, 4));
    return RadixSelect<1>(pointers.listedScores + list, pointers.listedSlots + list, padTo(listed, 4), 0, lane,
                          shared.select)
        .keepBest(S.ranking.kept, keep);
  }

  const Step &step;
  const PointersOf<S> &pointers;
  WarpShared &shared;
  const int lane, token, list, firstPage;
  int listed = 0;
  unsigned threshold = 0;
  Pieces query[kOctets] = {};
};

} // namespace mlac
