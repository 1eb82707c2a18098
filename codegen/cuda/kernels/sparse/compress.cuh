// Pools a block of tokens into a cached row, with its norm and its RoPE.
#pragma once

#include "rows/rope.cuh"

#include "abi/SparseSpecs.h"

namespace mlac {

template <const auto &S> struct Compress {
  static constexpr int kWarps = S.threads() / kWarpLanes, kGates = S.parts * S.width;

  struct Shared {
    float warpSquares[kWarps];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    const int token = place.block;
    const int end = step.positions[token] + 1;
    if (end % S.blockTokens != 0)
      return idle();
    ptx::releaseNext();
    const int firstPage = sequenceAt<S.pending.group>(step, sequenceOf(step, token)).firstPage;
    const int column = 2 * place.thread;
    ptx::awaitPrevious();

    Floats<2> pair = column < S.width ? pool(step, pointers, firstPage, end, column) : Floats<2>{};
    const float squares = warpSum(pair.at[0] * pair.at[0] + pair.at[1] * pair.at[1]);
    if (place.lane == 0)
      shared.warpSquares[place.warp] = squares;
    ptx::syncBlock();
    if (column >= S.width)
      return;
    const float factor = inverseRms(sumOf(shared.warpSquares), S.width, S.epsilon);
    pair = {pair.at[0] * factor * pointers.norm[column], pair.at[1] * factor * pointers.norm[column + 1]};

    if (const int turned = place.thread - (S.width / 2 - S.turnedPairs); turned >= 0) {
      const float angle = angleAt(end - S.blockTokens, pointers.frequencies[turned]);
      const float cosine = ptx::cosine(angle);
      const float sine = ptx::sine(angle);
      pair = {pair.at[0] * cosine - pair.at[1] * sine, pair.at[0] * sine + pair.at[1] * cosine};
    }
    storeAligned<S.output.align>(RowsOf<S.output>::to(pointers.output, step, token) + column, pair);
  }

private:
  /// Two channels of the tokens before `end`, with weights that are kept relative to the highest gate so far.
  static MLAC_DEVICE Floats<2> pool(const Step &step, const PointersOf<S> &pointers, int firstPage, int end,
                                    int column) {
    const int start = end - S.parts * S.blockTokens;
    float tops[2] = {-1e30F, -1e30F};
    float totals[2] = {};
    float sums[2] = {};
#pragma unroll 8
    for (int position = greater(start, 0); position < end; ++position) {
      const int entry = (position - start) / S.blockTokens * S.width + column;
      const auto *row = RowsOf<S.pending>::from(pointers.pending, cacheSlot<1>(step, firstPage, position));
      const Floats<2> values = load<2>(row + entry);
      const Floats<2> gates = load<2>(row + kGates + entry);
      const Floats<2> offsets = load<2>(pointers.offsets + position % S.blockTokens * kGates + entry);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float gate = (gates.at[i] + offsets.at[i]) * kLog2E;
        const float top = ptx::larger(tops[i], gate);
        const float kept = ptx::exp2(tops[i] - top);
        const float weight = ptx::exp2(gate - top);
        tops[i] = top;
        totals[i] = totals[i] * kept + weight;
        sums[i] = sums[i] * kept + weight * values.at[i];
      }
    }
    return {sums[0] * ptx::reciprocal(totals[0]), sums[1] * ptx::reciprocal(totals[1])};
  }
};

} // namespace mlac
