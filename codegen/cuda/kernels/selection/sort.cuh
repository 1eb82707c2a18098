// A counting sort. Each block counts all pairs, and places its share of them. The order within an expert varies from
// run to run, but no result does: a row's sums do not depend on its place in a tile.
#pragma once

#include "selection/route.cuh"

namespace mlac {

template <const auto &S> struct Sort {
  static constexpr int kMatrices = S.matrices();
  static constexpr int kPerLane = ceilDiv(kMatrices, kWarpLanes);

  struct Shared {
    int counts[kMatrices], firstPairs[kMatrices], firstTiles[kMatrices], placed[kMatrices];
    int places[S.pool.exists ? kMatrices : 1];
    int chosen[S.rule.exists ? S.threads() / kWarpLanes * S.slots : 1];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    ptx::releaseNext();
    for (int matrix = place.thread; matrix < kMatrices; matrix += S.threads())
      shared.counts[matrix] = matrix < S.experts ? 0 : step.tokens;
    ptx::syncBlock();
    ptx::awaitPrevious();
    if constexpr (S.pool.exists)
      for (int matrix = place.thread; matrix < kMatrices; matrix += S.threads())
        shared.places[matrix] =
            S.pool.streams && pointers.places[matrix] == kNotHeld ? matrix : pointers.places[matrix];

    const int pairs = step.tokens * S.slots;
    const int begin = place.block * SortSpec::kBlockPairs;
    const int *experts = S.rule.exists ? shared.chosen : pointers.slotExperts;
    if constexpr (S.rule.exists) {
      if (place.warp < step.tokens)
        if (const int expert = RouteRule<S>::write(step, pointers, pointers.chosenExperts, place.warp, place.lane);
            place.lane < S.slots)
          shared.chosen[place.warp * S.slots + place.lane] = expert;
      ptx::syncBlock();
    }
    count(shared, experts, 0, begin, place.thread);
    for (int matrix = place.thread; matrix < kMatrices; matrix += S.threads())
      shared.placed[matrix] = shared.counts[matrix];
    ptx::syncBlock();
    count(shared, experts, begin, pairs, place.thread);
    if (place.warp == 0)
      assignRanges(shared, place.block == 0 ? pointers.tiles : nullptr, place.lane);
    ptx::syncBlock();

#pragma unroll 4
    for (int pair = begin + place.thread; pair < lesser(begin + SortSpec::kBlockPairs, pairs); pair += S.threads()) {
      const int expert = experts[pair];
      const int rank = expert < S.experts ? ptx::increment(&shared.placed[expert]) : pair / S.slots;
      pointers.order[shared.firstPairs[expert] + rank] = pair;
    }
    for (int matrix = place.thread; place.block == 0 && matrix < kMatrices; matrix += S.threads())
      for (int done = 0, tile = shared.firstTiles[matrix]; done < tiledPairs(shared, matrix); done += S.tileRows)
        pointers.tiles[++tile] = {S.pool.exists ? shared.places[matrix] : matrix, shared.firstPairs[matrix] + done,
                                  lesser(shared.counts[matrix] - done, S.tileRows)};
  }

private:
  static MLAC_DEVICE int tiledPairs(const Shared &shared, int matrix) {
    return S.pool.exists && shared.places[matrix] == kNotHeld ? 0 : shared.counts[matrix];
  }

  static MLAC_DEVICE void count(Shared &shared, const int *experts, int begin, int end, int thread) {
    constexpr int kBatch = 8; // loads in flight
    for (int first = begin + thread; first < end; first += kBatch * S.threads()) {
      int chosen[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        chosen[i] = first + i * S.threads() < end ? experts[first + i * S.threads()] : S.experts;
      for (const int expert : chosen)
        if (expert < S.experts)
          ptx::increment(&shared.counts[expert]);
    }
    ptx::syncBlock();
  }

  /// Each lane takes a run of matrices.
  static MLAC_DEVICE void assignRanges(Shared &shared, ExpertTile *header, int lane) {
    const int begin = lane * kPerLane;
    const int end = lesser(begin + kPerLane, kMatrices);
    int pairs = 0;
    int tiles = 0;
    int touched = 0;
    for (int matrix = begin; matrix < end; ++matrix) {
      pairs += shared.counts[matrix];
      tiles += ceilDiv(tiledPairs(shared, matrix), S.tileRows);
      touched += matrix < S.experts && shared.counts[matrix] > 0 ? 1 : 0;
    }
    int pair = sumUpToLane(pairs, lane) - pairs;
    int tile = sumUpToLane(tiles, lane) - tiles;
    touched = sumUpToLane(touched, lane);
    for (int matrix = begin; matrix < end; ++matrix) {
      shared.firstPairs[matrix] = pair;
      shared.firstTiles[matrix] = tile;
      pair += shared.counts[matrix];
      tile += ceilDiv(tiledPairs(shared, matrix), S.tileRows);
    }
    if (header && lane == kWarpLanes - 1)
      *header = {touched, 0, tile};
  }
};

} // namespace mlac
