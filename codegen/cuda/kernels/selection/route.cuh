// Choosing experts.
#pragma once

#include "common.cuh"

#include "abi/SelectionSpecs.h"

namespace mlac {

/// The arithmetic of model.route, for one token on one warp. Expert 32i + lane is a lane's i-th.
template <const auto &S> struct RouteRule {
  static constexpr int kSlots = S.rule.slots();
  static constexpr int kPerLane = ceilDiv(S.rule.experts, kWarpLanes), kGroupSize = S.rule.experts / S.rule.groups;

  struct Slot {
    int expert;
    float weight;
  };

  /// The slot whose number is `lane`. Its weight costs time, and is left out unless `kWeighs`.
  template <bool kWeighs = true, class Pointers>
  static MLAC_DEVICE Slot choose(const Step &step, const Pointers &pointers, int token, int lane) {
    const float *logits = RowsOf<S.logits>::from(pointers.logits, token);
    float scores[kPerLane];
    unsigned ranks[kPerLane]; // 0 is out of the running. All others, NaN too, can win, so a choice is always valid.
    float raw[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      raw[i] = ptx::loadFresh(logits + lesser(i * kWarpLanes + lane, S.rule.experts - 1));
    if constexpr (kRanksByScore)
      computeScores(scores, raw, lane);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int expert = i * kWarpLanes + lane;
      float rank = kRanksByScore ? scores[i] : raw[i];
      if constexpr (S.rule.hasBias)
        rank += pointers.rankBias[lesser(expert, S.rule.experts - 1)];
      const unsigned key = toOrdered(rank);
      ranks[i] = expert >= S.rule.experts ? 0 : key == 0 ? 1 : key;
    }
    if constexpr (S.rule.keptGroups < S.rule.groups)
      dropGroups(ranks, lane);

    int mine = S.rule.experts + lane;
    if constexpr (S.rule.tableRows > 0) {
      if (lane >= S.rule.shared && lane < kSlots)
        mine = lookUp(pointers.table, step.tokenIds[token], lane - S.rule.shared);
    } else {
#pragma unroll
      for (int slot = S.rule.shared; slot < kSlots; ++slot)
        if (const int expert = takeBest(ranks, lane).expert; lane == slot)
          mine = expert;
    }
    if constexpr (!kWeighs)
      return {mine, 0};
    if constexpr (!kRanksByScore)
      computeScores(scores, raw, lane);
    float score = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      if (const float candidate = ptx::shuffle(scores[i], mine % kWarpLanes); mine / kWarpLanes == i)
        score = candidate;
    if constexpr (S.rule.normalise)
      score /= warpSum(lane >= S.rule.shared && lane < kSlots ? score : 0) + 1e-20F;
    return {mine, lane < S.rule.shared ? 1 : score * S.rule.scale};
  }

  /// Stores the token's slots, and returns the lane's expert.
  template <class Pointers>
  static MLAC_DEVICE int write(const Step &step, const Pointers &pointers, int *experts, int token, int lane) {
    const Slot slot = choose(step, pointers, token, lane);
    if (lane < kSlots) {
      experts[token * kSlots + lane] = slot.expert;
      pointers.slotWeights[token * kSlots + lane] = slot.weight;
    }
    return slot.expert;
  }

private:
  /// Scores rise with the logits, so the choice needs them only where something is added to them.
  static constexpr bool kRanksByScore = S.rule.hasBias || S.rule.groupTop > 1;

  /// The bounds are for an edited dump, in which any weight may stand as the table.
  static MLAC_DEVICE int lookUp(const float *table, int tokenId, int column) {
    const float expert = table[lesser(tokenId, S.rule.tableRows - 1) * S.rule.chosen + column];
    return lesser(greater(static_cast<int>(expert), 0), S.rule.experts - 1);
  }

  /// A logarithm near 1 is coarse, so a small power takes its series instead.
  static MLAC_DEVICE float sqrtSoftplus(float x) {
    const float power = ptx::exp2((x < 0 ? x : -x) * kLog2E);
    const float rest =
        power < 0.03F ? power * (1 - power * (0.5F - power * (1.0F / 3 - power / 4))) : ptx::log2(1 + power) / kLog2E;
    const float softplus = (x < 0 ? 0 : x) + rest;
    return softplus * ptx::inverseRoot(softplus + 1e-37F);
  }

  static MLAC_DEVICE void computeScores(float (&scores)[kPerLane], const float (&logits)[kPerLane], int lane) {
    float top = -ptx::floatOf(0x7f800000U);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      scores[i] = logits[i];
      top = ptx::larger(top, scores[i]);
    }
    if constexpr (S.rule.score != ExpertScore::Softmax) {
      for (float &score : scores)
        score = S.rule.score == ExpertScore::Sigmoid ? sigmoid(score) : sqrtSoftplus(score);
    } else {
      top = fromOrdered(ptx::warpMax(toOrdered(top)));
#pragma unroll
      for (int i = 0; i < kPerLane; ++i)
        scores[i] = i * kWarpLanes + lane < S.rule.experts ? ptx::exp2((scores[i] - top) * kLog2E) : 0;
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
    unsigned groupRanks[S.rule.groups];
    unsigned mine = 0; // of the group whose number is `lane`
#pragma unroll
    for (int group = 0; group < S.rule.groups; ++group) {
      unsigned members[kPerLane];
#pragma unroll
      for (int i = 0; i < kPerLane; ++i)
        members[i] = (i * kWarpLanes + lane) / kGroupSize == group ? ranks[i] : 0;
      float sum = 0;
#pragma unroll
      for (int taken = 0; taken < S.rule.groupTop; ++taken)
        sum += fromOrdered(takeBest(members, lane).rank);
      groupRanks[group] = toOrdered(sum);
      mine = lane == group ? groupRanks[group] : mine;
    }
    int better = 0;
#pragma unroll
    for (int group = 0; group < S.rule.groups; ++group)
      better += groupRanks[group] > mine || (groupRanks[group] == mine && group < lane) ? 1 : 0;
    const unsigned kept = ptx::ballot(better < S.rule.keptGroups);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      ranks[i] = kept >> lesser((i * kWarpLanes + lane) / kGroupSize, S.rule.groups - 1) & 1 ? ranks[i] : 0;
  }
};

template <const auto &S> struct Route {
  using Shared = NoShared;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    ptx::releaseNext();
    ptx::awaitPrevious();
    if (const int token = place.block * RouteSpec::kWarps + place.warp; token < step.tokens)
      RouteRule<S>::write(step, pointers, pointers.slotExperts, token, place.lane);
  }
};

} // namespace mlac
