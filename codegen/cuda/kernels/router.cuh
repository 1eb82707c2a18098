// A linear in f32 throughout, for routers: a rounded operand would tip choices between experts. It is small enough
// to do without tensor cores.
#pragma once

#include "common.cuh"

namespace mlac {

template <class C> struct Router {
  static constexpr int kWarps = C::kThreads / kWarpLanes, kTokens = C::kWarpTokens, kChannels = C::kWarpChannels;
  static constexpr int kBlockChannels = kWarps / C::kDepthWarps * kChannels;
  static constexpr int kChannelTiles = ceilDiv(C::kChannels, kBlockChannels);
  static constexpr int kStride = C::kDepthWarps * kWarpLanes * C::kLanes;
  static_assert(kTokens * kChannels <= kWarpLanes, "a lane finishes one logit");

  /// For each token, its products and then the sum of its squares.
  using Sums = float[kTokens][kChannels + 1];
  struct Shared {
    Sums warps[kWarps];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const typename C::Pointers &pointers,
                              Shared &shared) {
    const int firstToken = place.block / kChannelTiles * kTokens;
    const int firstChannel = place.block % kChannelTiles * kBlockChannels + place.warp / C::kDepthWarps * kChannels;
    ptx::releaseNext();
    const int firstK = place.thread % (C::kDepthWarps * kWarpLanes) * C::kLanes;
    // Where they are few, a thread's weights wait in its registers.
    constexpr int kTurns = ceilDiv(C::kDepth, kStride), kHeld = kTurns * kChannels <= 8 ? kTurns : 0;
    Constants held[greater(kHeld, 1)];
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn)
      held[turn] = loadConstants(pointers, firstChannel, lesser(firstK + turn * kStride, C::kDepth - C::kLanes));
    ptx::awaitPrevious();

    Sums sums = {};
#pragma unroll(kHeld > 0 ? kTurns : 2)
    for (int turn = 0; turn < kTurns; ++turn)
      if (const int k = firstK + turn * kStride; C::kDepth % kStride == 0 || k < C::kDepth)
        accumulate(sums, pointers, firstToken, rowCount<C>(step), k,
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
    if (place.warp % C::kDepthWarps != 0 || token >= kTokens || firstToken + token >= rowCount<C>(step) ||
        firstChannel + channel >= C::kChannels)
      return;
    float logit = 0;
    [[maybe_unused]] float squares = 0;
#pragma unroll
    for (int i = 0; i < C::kDepthWarps; ++i) {
      logit += shared.warps[place.warp + i][token][channel];
      squares += shared.warps[place.warp + i][token][kChannels];
    }
    if constexpr (C::kHasNorm)
      logit *= inverseRms<C>(squares, C::kDepth);
    store<1>(C::Output::to(pointers.output, step, firstToken + token) + firstChannel + channel, {logit});
  }

private:
  struct Constants {
    Floats<C::kLanes> norm, weights[kChannels];
  };

  /// Channels and tokens past the end repeat the last, and are dropped later.
  static MLAC_DEVICE Constants loadConstants(const typename C::Pointers &pointers, int firstChannel, int k) {
    Constants constants = {};
    if constexpr (C::kHasNorm)
      constants.norm = load<C::kLanes>(static_cast<const float *>(pointers.norm) + k);
#pragma unroll
    for (int i = 0; i < kChannels; ++i)
      constants.weights[i] = load<C::kLanes>(static_cast<const typename C::Element *>(pointers.weights) +
                                             Offset{lesser(firstChannel + i, C::kChannels - 1)} * C::kDepth + k);
    return constants;
  }

  static MLAC_DEVICE void accumulate(Sums &sums, const typename C::Pointers &pointers, int firstToken, int tokens,
                                     int k, const Constants &constants) {
    Floats<C::kLanes> inputs[kTokens];
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      inputs[token] = load<C::kLanes>(C::Input::from(pointers.input, lesser(firstToken + token, tokens - 1)) + k);
      if constexpr (C::kHasNorm) {
#pragma unroll
        for (int i = 0; i < C::kLanes; ++i) {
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
        for (int i = 0; i < C::kLanes; ++i)
          sums[token][channel] += inputs[token].at[i] * constants.weights[channel].at[i];
  }
};

} // namespace mlac
