// A linear in f32 throughout, for routers: a rounded operand would tip choices between experts. It is small enough
// to do without tensor cores.
#pragma once

#include "common.cuh"

#include "abi/LinearSpecs.h"

namespace mlac {

template <const auto &S> struct Router {
  static constexpr int kWarps = RouterSpec::kWarps, kTokens = S.warpTokens, kChannels = S.warpChannels;
  static constexpr int kBlockChannels = S.blockChannels(), kChannelTiles = S.channelTiles();
  static constexpr int kStride = S.depthWarps * kWarpLanes * S.lanes;
  static_assert(kTokens * kChannels <= kWarpLanes, "a lane finishes one logit");

  /// For each token, its products and then the sum of its squares.
  using Sums = float[kTokens][kChannels + 1];
  struct Shared {
    Sums warps[kWarps];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    const int firstToken = place.block / kChannelTiles * kTokens;
    const int firstChannel = place.block % kChannelTiles * kBlockChannels + place.warp / S.depthWarps * kChannels;
    ptx::releaseNext();
    const int firstK = place.thread % (S.depthWarps * kWarpLanes) * S.lanes;
    // Where they are few, a thread's weights wait in its registers.
    constexpr int kTurns = ceilDiv(S.depth, kStride), kHeld = kTurns * kChannels <= 8 ? kTurns : 0;
    Constants held[greater(kHeld, 1)];
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn)
      held[turn] = loadConstants(pointers, firstChannel, lesser(firstK + turn * kStride, S.depth - S.lanes));
    if constexpr (kHeld == 0 && kChannels == 1 && kBlockChannels == 1)
      prefetchBytes(static_cast<const TypeOf<S.element> *>(pointers.weights) + Offset{firstChannel} * S.depth,
                    S.depth * sizeof(TypeOf<S.element>), place.thread, S.threads());
    ptx::awaitPrevious();

    Sums sums = {};
    // A warp with one logit has registers for more loads in flight.
#pragma unroll(kHeld > 0 ? kTurns : kTokens * kChannels == 1 ? 8 : 2)
    for (int turn = 0; turn < kTurns; ++turn)
      if (const int k = firstK + turn * kStride; S.depth % kStride == 0 || k < S.depth)
        accumulate(sums, pointers, firstToken, rowCount<S.space>(step), k,
                   kHeld > 0 ? held[turn] : loadConstants(pointers, firstChannel, k));
#pragma unroll
    for (int token = 0; token < kTokens; ++token)
#pragma unroll
      for (int i = 0; i <= kChannels; ++i)
        if (const float sum = warpSum(sums[token][i]); place.lane == 0)
          shared.warps[place.warp][token][i] = sum;
    ptx::syncBlock();

    const int token = place.lane / kChannels;
    const int channel = place.lane % kChannels;
    if (place.warp % S.depthWarps != 0 || token >= kTokens || firstToken + token >= rowCount<S.space>(step) ||
        firstChannel + channel >= S.channels)
      return;
    float logit = 0;
    [[maybe_unused]] float squares = 0;
#pragma unroll
    for (int i = 0; i < S.depthWarps; ++i) {
      logit += shared.warps[place.warp + i][token][channel];
      squares += shared.warps[place.warp + i][token][kChannels];
    }
    if constexpr (S.norm.exists)
      logit *= inverseRms(squares, S.depth, S.norm.epsilon);
    store<1>(RowsOf<S.output>::to(pointers.output, step, firstToken + token) + firstChannel + channel, {logit});
  }

private:
  struct Constants {
    Floats<S.lanes> norm, weights[kChannels];
  };

  /// Channels and tokens past the end repeat the last, and are dropped later.
  static MLAC_DEVICE Constants loadConstants(const PointersOf<S> &pointers, int firstChannel, int k) {
    Constants constants = {};
    if constexpr (S.norm.exists)
      constants.norm = load<S.lanes>(pointers.norm + k);
#pragma unroll
    for (int i = 0; i < kChannels; ++i)
      constants.weights[i] = load<S.lanes>(static_cast<const TypeOf<S.element> *>(pointers.weights) +
                                           Offset{lesser(firstChannel + i, S.channels - 1)} * S.depth + k);
    return constants;
  }

  static MLAC_DEVICE void accumulate(Sums &sums, const PointersOf<S> &pointers, int firstToken, int tokens, int k,
                                     const Constants &constants) {
    Floats<S.lanes> inputs[kTokens];
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      inputs[token] = load<S.lanes>(RowsOf<S.input>::from(pointers.input, lesser(firstToken + token, tokens - 1)) + k);
      if constexpr (S.norm.exists) {
#pragma unroll
        for (int i = 0; i < S.lanes; ++i) {
          sums[token][kChannels] += inputs[token].at[i] * inputs[token].at[i];
          inputs[token].at[i] *= constants.norm.at[i];
        }
      }
    }
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel)
#pragma unroll
      for (int token = 0; token < kTokens; ++token)
#pragma unroll
        for (int i = 0; i < S.lanes; ++i)
          sums[token][channel] += inputs[token].at[i] * constants.weights[channel].at[i];
  }
};

} // namespace mlac
