// A linear for one token. It is bound by latency as much as by bytes, so:
//
// - One block for each SM takes every `blocks`-th strip, and its warps divide K.
// - Each warp streams its own chunks through a ring in shared memory, with no barrier between warps.
// - The ring fills while the kernel before is still running. A block keeps to half an SM, so that both fit.
// - Each block redoes the small steps before the product (norm, routing, merge) rather than wait for a launch.
#pragma once

#include "epilogue.cuh"
#include "merge.cuh"
#include "routing.cuh"
#include "weights.cuh"

namespace mlac {

template <class C> struct Matvec {
  using Pointers = typename C::Pointers;
  using Weights = typename C::Weights;
  using Operand = typename Weights::Operand;

  static constexpr int kWarps = C::kThreads / kWarpLanes, kStripWarps = kWarps / C::kDepthWarps;
  /// Experts that share the input follow each other along N, and those that share the output along K.
  static constexpr int kAllStrips = C::kSpreadSlots * Weights::kStrips;
  /// A warp takes a run of neighbouring chunks in each turn, which share the cost of finding them.
  static constexpr int kRuns = ceilDiv(Weights::kChunks, C::kRunChunks), kAllRuns = C::kSummedSlots * kRuns;
  static constexpr int kRunDepth = C::kRunChunks * kChunkDepth, kTurns = ceilDiv(kAllRuns, C::kDepthWarps);
  static_assert(8 * C::kRoundStrips <= C::kThreads && C::kRoundStrips % kStripWarps == 0);

  struct Shared {
    typename Weights::Chunk ring[kWarps][C::kRingRuns][C::kRunChunks];
    alignas(16) Operand input[kAllRuns * kRunDepth]; ///< in the order of `stagedAt`
    union {
      Floats<2> partials[C::kRoundStrips][C::kDepthWarps][8];
      MergeScratch<C::kMerges ? C::kThreads : 1> merging;
    };
    int experts[kWarpLanes];
    float slotWeights[kWarpLanes];
    float warpSquares[kWarps];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    Matvec(step, place, pointers, shared).run();
  }

private:
  /// Where the routing comes from the kernel just before, the next must not start until that one has finished.
  /// It can then read the routing, and fetch its experts, before its own wait.
  static constexpr bool kRoutesLate = C::kRouted && !C::kRoutingSettled;

  MLAC_DEVICE Matvec(const Step &step, const Place &place, const Pointers &pointers, Shared &shared)
      : step(step), place(place), pointers(pointers), shared(shared), set(place.block % C::kSets),
        firstStrip(place.block / C::kSets), stripStride(place.blocks / C::kSets),
        depthWarp(static_cast<unsigned>(place.warp) % C::kDepthWarps),
        stripWarp(static_cast<unsigned>(place.warp) / C::kDepthWarps), fetchStrip(stripOf(stripWarp)),
        fetchRun(depthWarp) {}

  MLAC_DEVICE void run() {
    if constexpr (!kRoutesLate)
      ptx::releaseNext();
    if constexpr (C::kRoutingSettled)
      route();
    int primed = 0;
#pragma unroll 1
    for (; primed < C::kRingRuns && canFetchEarly(); ++primed)
      fetchInto(primed);
    if constexpr (C::kHasNorm)
      prefetchBytes(pointers.norm, 4 * C::kDepth, place.thread, C::kThreads);
    [[maybe_unused]] const int context = C::kMerges ? step.sequenceList[0].context : 0;

    ptx::awaitPrevious();
    if constexpr (kRoutesLate) {
      ptx::releaseNext();
      route();
#pragma unroll 1
      for (; primed < C::kRingRuns; ++primed)
        fetchInto(primed);
    }
    auto residual = loadResidual(0);
    if constexpr (C::kMerges)
      stageMerged(context);
    else
      stageInput();
    ptx::syncBlock();

    for (int first = 0;; residual = loadResidual(first)) {
      for (int i = stripWarp; i < C::kRoundStrips && stripOf(first + i) < kAllStrips; i += kStripWarps)
        multiplyStrip(shared.partials[i][depthWarp]);
      ptx::syncBlock();
      finishRound(first, residual);
      first += C::kRoundStrips;
      if (stripOf(first) >= kAllStrips)
        break;
      ptx::syncBlock();
    }
  }

  MLAC_DEVICE int stripOf(int index) const { return firstStrip + index * stripStride; }
  // Each of these folds to a constant unless the slots lie along its axis.
  static MLAC_DEVICE unsigned slotOfStrip(unsigned strip) {
    return C::kSpreadSlots == 1 ? 0 : strip / Weights::kStrips;
  }
  static MLAC_DEVICE unsigned slotOfRun(unsigned run) { return C::kSummedSlots == 1 ? 0 : run / kRuns; }
  static MLAC_DEVICE bool runExists(int run) { return kAllRuns % C::kDepthWarps == 0 || run < kAllRuns; }
  MLAC_DEVICE int fetchSlot() const { return set + slotOfStrip(fetchStrip) + slotOfRun(fetchRun); }

  /// Calls `visit(place in the run, chunk of its matrix)` for the chunks that a run has.
  template <class Visit> static MLAC_DEVICE void forEachChunk(int run, Visit visit) {
    const int first = (run - static_cast<int>(slotOfRun(run)) * kRuns) * C::kRunChunks;
#pragma unroll
    for (int i = 0; i < C::kRunChunks; ++i)
      if (Weights::kChunks % C::kRunChunks == 0 || first + i < Weights::kChunks)
        visit(i, first + i);
  }

  MLAC_DEVICE void route() {
    if (place.warp == 0) {
      const auto slot = C::Rule::choose(C::Logits::from(pointers.logits, 0), pointers, place.lane);
      shared.experts[place.lane] = slot.expert;
      shared.slotWeights[place.lane] = slot.weight;
    }
    ptx::syncBlock();
  }

  /// Shared experts come first among the slots, and need no routing.
  MLAC_DEVICE bool canFetchEarly() const {
    if constexpr (kRoutesLate)
      return fetchSlot() < C::Rule::kShared;
    return true;
  }

  MLAC_DEVICE int matrixOf(int slot) const {
    if constexpr (C::kRouted)
      return kRoutesLate && slot < C::Rule::kShared ? C::Rule::kExperts + slot : shared.experts[slot];
    return slot;
  }

  /// Starts the copy of the warp's next run. It commits even when none is left, so that every wait counts alike.
  MLAC_DEVICE void fetchInto(int position) {
    if (fetchStrip < kAllStrips && runExists(fetchRun)) {
      const auto source = Weights::locate(pointers.weights, matrixOf(fetchSlot()),
                                          fetchStrip - slotOfStrip(fetchStrip) * Weights::kStrips, place.lane);
      forEachChunk(fetchRun, [&](int i, int chunk) {
        Weights::fetch(shared.ring[place.warp][position][i], source, chunk, place.lane);
      });
    }
    ptx::commitCopies();
    fetchRun += C::kDepthWarps;
    if (kTurns == 1 || fetchRun >= kTurns * C::kDepthWarps) {
      fetchRun = depthWarp;
      fetchStrip += kStripWarps * stripStride;
    }
  }

  /// Within a chunk, depth 8j + 2t + h goes to 16t + 2j + h, so that a lane's B operands are neighbours.
  static MLAC_DEVICE unsigned stagedAt(unsigned position) {
    return (position & ~0x3eU) | (position & 6) << 3 | (position & 0x38) >> 2;
  }

  template <int kLanes> MLAC_DEVICE void stage(int position, const Floats<kLanes> &values) {
    if constexpr (kLanes == 4) {
      store<2>(shared.input + stagedAt(position), {values.at[0], values.at[1]});
      store<2>(shared.input + stagedAt(position + 2), {values.at[2], values.at[3]});
    } else {
      store(shared.input + stagedAt(position), values);
    }
  }

  /// Calls `visit(position in the input, head, column)` for this thread's share of the padded input.
  template <int kLanes, class Visit> MLAC_DEVICE void forEachPiece(Visit visit) const {
#pragma unroll 6
    for (int first = 0; first < kAllRuns * kRunDepth; first += C::kThreads * kLanes)
      if (const int position = first + place.thread * kLanes; position < kAllRuns * kRunDepth) {
        const int slot = slotOfRun(position / kRunDepth);
        visit(position, set + slot, position - slot * kRuns * kRunDepth);
      }
  }

  /// bf16 has the range to take a norm's factor after the product, which saves a pass and a barrier. f16 has not.
  static constexpr bool kScalesInput = C::kHasNorm && kIsSame<Operand, Float16>;

  MLAC_DEVICE float normFactor() const { return inverseRms<C>(sumOf(shared.warpSquares), C::kDepth); }

  MLAC_DEVICE void shareSquares(float squares) {
    if (const float sum = warpSum(squares); place.lane == 0)
      shared.warpSquares[place.warp] = sum;
  }

  MLAC_DEVICE void stageInput() {
    constexpr int kLanes = commonDivisor(commonDivisor(C::kDepth, C::Input::kAlign), 4);
    const auto exists = [](int column) { return C::kDepth % kRunDepth == 0 || column < C::kDepth; };
    [[maybe_unused]] float squares = 0;
    const auto read = [&](int head, int column) {
      const auto values =
          exists(column) ? load<kLanes>(C::Input::from(pointers.input, 0, head) + column) : Floats<kLanes>{};
      for (const float value : values.at)
        squares += value * value;
      return values;
    };

    [[maybe_unused]] float factor = 1;
    if constexpr (kScalesInput) {
      forEachPiece<kLanes>([&](int, int head, int column) { read(head, column); });
      shareSquares(squares);
      ptx::syncBlock();
      factor = normFactor();
    }
    forEachPiece<kLanes>([&](int position, int head, int column) {
      auto values = read(head, column);
      if constexpr (C::kHasNorm) {
        const auto norm = load<kLanes>(static_cast<const float *>(pointers.norm) + (exists(column) ? column : 0));
#pragma unroll
        for (int i = 0; i < kLanes; ++i)
          values.at[i] *= factor * norm.at[i];
      }
      stage(position, values);
    });
    if constexpr (C::kHasNorm && !kScalesInput)
      shareSquares(squares);
  }

  MLAC_DEVICE void stageMerged(int context) {
    for (int column = C::kDepth + place.thread; column < kAllRuns * kRunDepth; column += C::kThreads)
      stage<1>(column, {});
    mergeSplits<C::kThreads, C::kDepth>(typename C::Splitting(step, 0, context), pointers, set, 0, place.thread,
                                        shared.merging,
                                        [&](int column, const Floats<4> &values) { stage(column, values); });
  }

  MLAC_DEVICE void multiplyStrip(Floats<2> (&partial)[8]) {
    float sums[1][4] = {};
#pragma unroll 1
    for (int turn = 0; turn < kTurns; ++turn) {
      const int run = turn * C::kDepthWarps + depthWarp;
      ptx::awaitCopies<C::kRingRuns - 1>();
      ptx::syncWarp();
      if (runExists(run))
        forEachChunk(run, [&](int i, int chunk) {
          // All 8 columns get the one token.
          const auto *input =
              reinterpret_cast<const Words *>(shared.input + run * kRunDepth + i * kChunkDepth) + place.lane % 4 * 2;
          const Words low = input[0];
          const Words high = input[1];
          const OctetOperands b[1] = {
              {low.at[0], low.at[1], low.at[2], low.at[3], high.at[0], high.at[1], high.at[2], high.at[3]}};
          Weights::accumulate(sums, shared.ring[place.warp][ringPosition][i], chunk, place.lane, b,
                              C::kCombined ? shared.slotWeights[slotOfRun(run)] : 1.0F);
        });
      ptx::syncWarp();
      fetchInto(ringPosition);
      ringPosition = ringPosition + 1 == C::kRingRuns ? 0 : ringPosition + 1;
    }
    if (place.lane % 4 == 0)
      partial[place.lane / 4] = {sums[0][0], sums[0][2]};
  }

  /// The pair of channels that this thread finishes in the round from strip `first` on.
  struct Result {
    int slot, channel;
    bool exists;
  };
  MLAC_DEVICE Result resultOf(int first) const {
    const int strip = stripOf(first + place.thread / 8);
    const int slot = slotOfStrip(strip);
    const int channel = (strip - slot * Weights::kStrips) * kStripChannels + place.thread % 8 * 2;
    return {slot, channel, place.thread < 8 * C::kRoundStrips && strip < kAllStrips && channel < C::kChannels};
  }

  MLAC_DEVICE typename Epilogue<C>::Values loadResidual(int first) const {
    const Result result = resultOf(first);
    return result.exists ? Epilogue<C>::loadResidual(pointers, 0, result.channel) : typename Epilogue<C>::Values{};
  }

  MLAC_DEVICE void finishRound(int first, typename Epilogue<C>::Values residual) const {
    const Result result = resultOf(first);
    if (!result.exists)
      return;
    Floats<2> sums = {};
#pragma unroll
    for (int i = 0; i < C::kDepthWarps; ++i) {
      const Floats<2> partial = shared.partials[place.thread / 8][i][place.thread % 8];
      sums = {sums.at[0] + partial.at[0], sums.at[1] + partial.at[1]};
    }
    if constexpr (C::kHasNorm && !kScalesInput) {
      const float factor = normFactor();
      sums = {sums.at[0] * factor, sums.at[1] * factor};
    }
    Epilogue<C>::finish(step, pointers, 0, set + result.slot, result.channel, sums, residual);
  }

  const Step &step;
  const Place &place;
  const Pointers &pointers;
  Shared &shared;
  const int set, firstStrip, stripStride, depthWarp, stripWarp;
  int fetchStrip, fetchRun; ///< the next run to fetch, a ring's length ahead of the product
  int ringPosition = 0;
};

} // namespace mlac
