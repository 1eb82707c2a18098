// The portable kernel for the indexer's scores. A worker is a warp, and needs no other.
//
// Keys are the rows of the tensor cores' tiles and heads their columns, so the sum over the heads stays in a quad of
// lanes. A lane loads 8 neighbours of a key or of a head. They stand in another order than mma's, but in the same for
// both operands. A block's warps take neighbouring tokens, and so find each other's keys in the L1 cache.
#pragma once

#include "sparse/ranking.cuh"

namespace mlac {

template <const auto &S> class MmaIndexScores {
public:
  static constexpr int kWarps = IndexScoresSpec::kWarps, kOctets = ceilDiv(S.heads, 8);
  struct WarpShared {
    Floats<2> headWeights[4 * kOctets];
    typename BestList<S>::Shared select;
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
      WarpShared &mine = shared.warps[place.warp];
      // Seeing through it, ptxas would keep all that follows from it beside the query, which leaves no room.
      const int lane = ptx::shuffle(place.lane, place.lane) & 31;
      BestList<S> list(step, pointers, tokens, own, task / tokens.count, worker, lane, mine.select);
      MmaIndexScores(step, pointers, mine, lane, tokens.first + own).fill(list);
    }
  }

private:
  static constexpr int kTileRows = Ranking::kTileRows;
  static constexpr int kPieces = ceilDiv(S.width, 32); ///< of a lane
  /// Sums in flight, which hide each other's latency.
  static constexpr int kChains = commonDivisor(kOctets, 4);
  using Pieces = Vector<unsigned, 4>[kPieces];

  /// A lane's part of two keys, 8 rows apart.
  struct Keys {
    Pieces pieces[2];
    int slots[2];
  };

  MLAC_DEVICE MmaIndexScores(const Step &step, const PointersOf<S> &pointers, WarpShared &shared, int lane, int token)
      : step(step), pointers(pointers), shared(shared), lane(lane), token(token),
        firstPage(sequenceAt<S.ranking.group>(step, sequenceOf(step, token)).firstPage) {}

  MLAC_DEVICE void fill(BestList<S> &list) {
    list.takeUnranked(step, firstPage);
    if (list.first >= list.end)
      return;
    loadQuery();
#pragma unroll 1
    for (int first = list.first; (first = offerUntilFull(list, first)) < list.end;)
      list.shorten();
    list.finish(step);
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
  MLAC_DEVICE int offerUntilFull(BestList<S> &list, int first) {
    const int end = list.end;
    Keys next = loadKeys(first, end);
#pragma unroll 1
    do {
      const Keys keys = next;
      next = loadKeys(first + kTileRows, end);
      const Floats<2> scores = score(keys);
#pragma unroll
      for (int half = 0; half < 2; ++half)
        list.offer(scores.at[half], keys.slots[half], lane % 4 == 0 && first + 8 * half + lane / 4 < end);
      first += kTileRows;
    } while (first < end && list.hasRoomFor(kTileRows));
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

  const Step &step;
  const PointersOf<S> &pointers;
  WarpShared &shared;
  const int lane, token, firstPage;
  Pieces query[kOctets] = {};
};

} // namespace mlac
