// Each row's next token, as its `Draw` asks. One block takes a row, and sweeps it a few times, with no sort.
#pragma once

#include "common.cuh"

#include "abi/SelectionSpecs.h"

namespace mlac {

/// A hash of a counter. The threads of a block count in turn, so no two share a number.
class Uniforms {
public:
  MLAC_DEVICE Uniforms(unsigned key, int thread, int threads) : counter(hash(key) + thread), stride(threads) {}

  /// Between 0 and 1, and never either.
  MLAC_DEVICE float next() { return ptx::floatOf(0x3f800000U | hash(counter += stride) >> 9) - (1 - 0x1p-24F); }

private:
  static MLAC_DEVICE unsigned hash(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352dU;
    bits = (bits ^ bits >> 15) * 0x846ca68bU;
    return bits ^ bits >> 16;
  }

  unsigned counter, stride;
};

/// What a sweep finds: a sum over the row, and one of its tokens.
struct Finding {
  float sum, logit;
  int token;
};

struct Findings {
  Finding warps[kWarpLanes], overall;
};

/// Draws a token with a whole block. `Row` has a `width`, and a `sweep` that visits one thread's logits.
template <class Row> class Chooser {
public:
  static constexpr int kThreads = kWarpLanes * kWarpLanes;

  MLAC_DEVICE Chooser(const Place &place, const Row &row, const Draw &draw, Findings &shared)
      : place(place), row(row), draw(draw), shared(shared), uniforms(draw.key, place.thread, kThreads) {}

  MLAC_DEVICE int choose() {
    const Finding best = findLargest();
    top = best.logit;
    if (best.sum != 0)
      return kNoToken;
    if (draw.temperature == 0)
      return best.token;

    const unsigned floor = draw.topK > 0 && draw.topK < row.width() ? toOrdered(findTopKFloor()) : 0;
    const unsigned minPFloor = draw.minP > 0 ? toOrdered(top + draw.temperature / kLog2E * ptx::log2(draw.minP)) : 0;
    Finding pick = drawFrom(floor);
    const float nucleus = draw.topP * pick.sum;
    if (minPFloor > floor)
      pick = drawFrom(minPFloor < toOrdered(top) ? minPFloor : toOrdered(top));
    // A pick is in the nucleus if the likelier tokens leave it room. If they do not, the nucleus is among them.
    while (draw.topP < 1 && pick.logit < top) {
      const Finding likelier = drawFrom(toOrdered(pick.logit) + 1);
      if (likelier.sum < nucleus)
        break;
      pick = likelier;
    }
    return pick.token;
  }

private:
  /// The first of equal values wins. The sum is 0 only if all are finite.
  MLAC_DEVICE Finding findLargest() {
    Finding own = {0, -infinity(), 0};
    sweep([&](float logit, int token) {
      own.sum = poisonedBy(logit, own.sum);
      if (logit > own.logit)
        own = {own.sum, logit, token};
    });
    return acrossBlock(own, [](Finding &kept, const Finding &other) {
      kept.sum += other.sum;
      if (other.logit > kept.logit || (other.logit == kept.logit && other.token < kept.token))
        kept = {kept.sum, other.logit, other.token};
    });
  }

  /// A value that just the k largest logits and their equals reach, by bisection.
  MLAC_DEVICE float findTopKFloor() {
    constexpr float kWeightless = 87; // e^-87 is about the least f32
    float low = top - kWeightless * draw.temperature;
    float high = fromOrdered(toOrdered(top) + 1);
    for (float middle = low;;) {
      Finding own = {};
      sweep([&](float logit, int) { own.sum += logit >= middle ? 1 : 0; });
      const float count = acrossBlock(own, [](Finding &kept, const Finding &other) { kept.sum += other.sum; }).sum;
      if (count == static_cast<float>(draw.topK))
        return middle;
      (count > static_cast<float>(draw.topK) ? low : high) = middle;
      middle = low + (high - low) / 2;
      if (const bool isBetween = low < middle && middle < high; !isBetween)
        return low;
    }
  }

  /// One of the tokens from `floor` up, each as likely as its weight, and the sum of those weights. Whenever two
  /// sets of tokens meet, the pick of each survives by its share of the sum.
  MLAC_DEVICE Finding drawFrom(unsigned floor) {
    const float steepness = kLog2E / draw.temperature;
    const auto merge = [&](Finding &kept, const Finding &other) {
      const float sum = kept.sum + other.sum;
      if (uniforms.next() * sum < other.sum || kept.sum == 0)
        kept = other;
      kept.sum = sum;
    };
    Finding own = {};
    sweep([&](float logit, int token) {
      if (const float weight = ptx::exp2((logit - top) * steepness); weight > 0 && toOrdered(logit) >= floor)
        merge(own, {weight, logit, token});
    });
    return acrossBlock(own, merge);
  }

  template <class Visit> MLAC_DEVICE void sweep(Visit visit) const { row.sweep(place.thread, visit); }

  /// The first lane's result has taken in each lane once, in a fixed order.
  template <class Merge> static MLAC_DEVICE Finding acrossWarp(Finding own, Merge merge) {
#pragma unroll
    for (int mask = kWarpLanes / 2; mask > 0; mask /= 2)
      merge(own, {ptx::shuffleXor(own.sum, mask), ptx::shuffleXor(own.logit, mask), ptx::shuffleXor(own.token, mask)});
    return own;
  }

  /// Every thread gets the same result.
  template <class Merge> MLAC_DEVICE Finding acrossBlock(Finding own, Merge merge) const {
    own = acrossWarp(own, merge);
    if (place.lane == 0)
      shared.warps[place.warp] = own;
    ptx::syncBlock();
    if (place.warp == 0) {
      own = acrossWarp(shared.warps[place.lane], merge);
      if (place.lane == 0)
        shared.overall = own;
    }
    ptx::syncBlock();
    return shared.overall;
  }

  static MLAC_DEVICE float infinity() { return ptx::floatOf(0x7f800000U); }

  const Place &place;
  const Row row;
  const Draw draw;
  Findings &shared;
  Uniforms uniforms;
  float top = 0;
};

template <const auto &S> struct Sample {
  using Shared = Findings;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    ptx::releaseNext();
    Chooser<Row> chooser(place, {RowsOf<S.input>::from(pointers.input, place.block)}, step.draws[place.block], shared);
    ptx::awaitPrevious();
    const int token = chooser.choose();
    if (place.thread == 0)
      pointers.output[place.block] = token;
  }

private:
  struct Row {
    static constexpr int kLanes = commonDivisor(commonDivisor(S.width, RowsOf<S.input>::kAlign), 4);
    const typename RowsOf<S.input>::Element *logits;

    static MLAC_DEVICE int width() { return S.width; }

    template <class Visit> MLAC_DEVICE void sweep(int thread, Visit visit) const {
#pragma unroll 8
      for (int column = thread * kLanes; column < S.width; column += S.threads() * kLanes) {
        const auto values = load<kLanes>(logits + column);
#pragma unroll
        for (int i = 0; i < kLanes; ++i)
          visit(values.at[i], column + i);
      }
    }
  };
};

} // namespace mlac
