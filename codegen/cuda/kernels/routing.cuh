// Choosing experts, and sorting the choices so that a tile of a matrix product has one expert.
#pragma once

#include "common.cuh"

namespace mlac {

/// The arithmetic of model.route, for one token on one warp. Expert 32i + lane is a lane's i-th.
template <class C> struct RouteRule : C {
  static constexpr int kSlots = C::kShared + C::kChosen;
  static constexpr int kPerLane = ceilDiv(C::kExperts, kWarpLanes), kGroupSize = C::kExperts / C::kGroups;

  struct Slot {
    int expert;
    float weight;
  };

  /// The slot whose number is `lane`. Its weight costs time, and is left out unless `kWeighs`.
  template <bool kWeighs = true, class Pointers>
  static MLAC_DEVICE Slot choose(const float *logits, const Pointers &pointers, int lane) {
    float scores[kPerLane];
    unsigned ranks[kPerLane]; // 0 is out of the running. All others, NaN too, can win, so a choice is always valid.
    float raw[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      raw[i] = ptx::loadFresh(logits + lesser(i * kWarpLanes + lane, C::kExperts - 1));
    if constexpr (kRanksByScore)
      computeScores(scores, raw, lane);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int expert = i * kWarpLanes + lane;
      float rank = kRanksByScore ? scores[i] : raw[i];
      if constexpr (C::kHasBias)
        rank += static_cast<const float *>(pointers.rankBias)[lesser(expert, C::kExperts - 1)];
      const unsigned key = toOrdered(rank);
      ranks[i] = expert >= C::kExperts ? 0 : key == 0 ? 1 : key;
    }
    if constexpr (C::kKeptGroups < C::kGroups)
      dropGroups(ranks, lane);

    int mine = C::kExperts + lane;
#pragma unroll
    for (int slot = C::kShared; slot < kSlots; ++slot)
      if (const int expert = takeBest(ranks, lane).expert; lane == slot)
        mine = expert;
    if constexpr (!kWeighs)
      return {mine, 0};
    if constexpr (!kRanksByScore)
      computeScores(scores, raw, lane);
    float score = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      if (const float candidate = ptx::shuffle(scores[i], mine % kWarpLanes); mine / kWarpLanes == i)
        score = candidate;
    if constexpr (C::kNormalise)
      score /= warpSum(lane >= C::kShared && lane < kSlots ? score : 0) + 1e-20F;
    return {mine, lane < C::kShared ? 1 : score * C::kScale};
  }

private:
  /// Scores rise with the logits, so the choice needs them only where something is added to them.
  static constexpr bool kRanksByScore = C::kHasBias || C::kGroupTop > 1;

  static MLAC_DEVICE void computeScores(float (&scores)[kPerLane], const float (&logits)[kPerLane], int lane) {
    float top = -ptx::floatOf(0x7f800000U);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      scores[i] = logits[i];
      top = ptx::larger(top, scores[i]);
    }
    if constexpr (C::kSigmoid) {
      for (float &score : scores)
        score = sigmoid(score);
    } else {
      top = fromOrdered(ptx::warpMax(toOrdered(top)));
#pragma unroll
      for (int i = 0; i < kPerLane; ++i)
        scores[i] = i * kWarpLanes + lane < C::kExperts ? ptx::exp2((scores[i] - top) * kLog2E) : 0;
      const float factor = ptx::reciprocal(warpSum(sumOf(scores)));
      for (float &score : scores)
        score *= factor;
    }
  }

  struct Winner {
    int expert;
    unsigned rank;
  };

  /// Finds the best expert, the lowest of equals, and takes it out of the running.
  static MLAC_DEVICE Winner takeBest(unsigned (&ranks)[kPerLane], int lane) {
    Winner local = {lane, ranks[0]};
#pragma unroll
    for (int i = 1; i < kPerLane; ++i)
      if (ranks[i] > local.rank)
        local = {i * kWarpLanes + lane, ranks[i]};
    const unsigned rank = ptx::warpMax(local.rank);
    const int expert = static_cast<int>(ptx::warpMin(local.rank == rank ? local.expert : ~0U));
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      ranks[i] = i * kWarpLanes + lane == expert ? 0 : ranks[i];
    return {expert, rank};
  }

  static MLAC_DEVICE void dropGroups(unsigned (&ranks)[kPerLane], int lane) {
    unsigned groupRanks[C::kGroups];
    unsigned mine = 0; // of the group whose number is `lane`
#pragma unroll
    for (int group = 0; group < C::kGroups; ++group) {
      unsigned members[kPerLane];
#pragma unroll
      for (int i = 0; i < kPerLane; ++i)
        members[i] = (i * kWarpLanes + lane) / kGroupSize == group ? ranks[i] : 0;
      float sum = 0;
#pragma unroll
      for (int taken = 0; taken < C::kGroupTop; ++taken)
        sum += fromOrdered(takeBest(members, lane).rank);
      groupRanks[group] = toOrdered(sum);
      mine = lane == group ? groupRanks[group] : mine;
    }
    int better = 0;
#pragma unroll
    for (int group = 0; group < C::kGroups; ++group)
      better += groupRanks[group] > mine || (groupRanks[group] == mine && group < lane) ? 1 : 0;
    const unsigned kept = ptx::ballot(better < C::kKeptGroups);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      ranks[i] = kept >> lesser((i * kWarpLanes + lane) / kGroupSize, C::kGroups - 1) & 1 ? ranks[i] : 0;
  }
};

template <class C> struct Route {
  using Shared = NoShared;
  using Rule = typename C::Rule;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers, Shared &) {
    ptx::releaseNext();
    ptx::awaitPrevious();
    const int token = place.block * (C::kThreads / kWarpLanes) + place.warp;
    if (token >= step.tokens)
      return;
    const auto slot = Rule::choose(C::Logits::from(pointers.logits, token), pointers, place.lane);
    if (place.lane < Rule::kSlots) {
      static_cast<int *>(pointers.slotExperts)[token * Rule::kSlots + place.lane] = slot.expert;
      static_cast<float *>(pointers.slotWeights)[token * Rule::kSlots + place.lane] = slot.weight;
    }
  }
};

/// A counting sort in one block. The order within an expert varies from run to run, but no result does: a row's
/// sums do not depend on its place in a tile.
template <class C> struct Sort {
  static constexpr int kMatrices = C::kExperts + C::kShared;
  static constexpr int kPerLane = ceilDiv(kMatrices, kWarpLanes);

  struct Shared {
    int counts[kMatrices], firstPairs[kMatrices], firstTiles[kMatrices], placed[kMatrices];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers,
                              Shared &shared) {
    ptx::releaseNext();
    for (int matrix = place.thread; matrix < kMatrices; matrix += C::kThreads) {
      shared.counts[matrix] = matrix < C::kExperts ? 0 : step.tokens;
      shared.placed[matrix] = 0;
    }
    ptx::syncBlock();
    ptx::awaitPrevious();

    const int pairs = step.tokens * C::kSlots;
    const auto *experts = static_cast<const int *>(pointers.slotExperts);
    auto *tiles = static_cast<ExpertTile *>(pointers.tiles);
#pragma unroll 4
    for (int pair = place.thread; pair < pairs; pair += C::kThreads)
      if (const int expert = experts[pair]; expert < C::kExperts)
        ptx::increment(&shared.counts[expert]);
    ptx::syncBlock();
    if (place.warp == 0)
      assignRanges(shared, tiles[0], place.lane);
    ptx::syncBlock();

#pragma unroll 4
    for (int pair = place.thread; pair < pairs; pair += C::kThreads) {
      const int expert = experts[pair];
      const int rank = expert < C::kExperts ? ptx::increment(&shared.placed[expert]) : pair / C::kSlots;
      static_cast<int *>(pointers.order)[shared.firstPairs[expert] + rank] = pair;
    }
    for (int matrix = place.thread; matrix < kMatrices; matrix += C::kThreads)
      for (int done = 0, tile = shared.firstTiles[matrix]; done < shared.counts[matrix]; done += C::kTileRows)
        tiles[++tile] = {matrix, shared.firstPairs[matrix] + done, lesser(shared.counts[matrix] - done, C::kTileRows)};
  }

private:
  static MLAC_DEVICE int sumUpToLane(int value, int lane) {
#pragma unroll
    for (int distance = 1; distance < kWarpLanes; distance *= 2)
      if (const int earlier = ptx::shuffle(value, greater(lane - distance, 0)); lane >= distance)
        value += earlier;
    return value;
  }

  /// Each lane takes a run of matrices.
  static MLAC_DEVICE void assignRanges(Shared &shared, ExpertTile &header, int lane) {
    const int begin = lane * kPerLane;
    const int end = lesser(begin + kPerLane, kMatrices);
    int pairs = 0;
    int tiles = 0;
    int touched = 0;
    for (int matrix = begin; matrix < end; ++matrix) {
      pairs += shared.counts[matrix];
      tiles += ceilDiv(shared.counts[matrix], C::kTileRows);
      touched += matrix < C::kExperts && shared.counts[matrix] > 0 ? 1 : 0;
    }
    int pair = sumUpToLane(pairs, lane) - pairs;
    int tile = sumUpToLane(tiles, lane) - tiles;
    touched = sumUpToLane(touched, lane);
    for (int matrix = begin; matrix < end; ++matrix) {
      shared.firstPairs[matrix] = pair;
      shared.firstTiles[matrix] = tile;
      pair += shared.counts[matrix];
      tile += ceilDiv(shared.counts[matrix], C::kTileRows);
    }
    if (lane == kWarpLanes - 1)
      header = {touched, 0, tile};
  }
};

} // namespace mlac
