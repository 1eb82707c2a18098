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
  static constexpr int kAllStrips = C::kSpreadSlots * Weights::kStrips, kAllChunks = C::kSummedSlots * Weights::kChunks;
  static constexpr int kTurns = ceilDiv(kAllChunks, C::kDepthWarps); ///< a warp's chunks in one strip
  static_assert(8 * C::kRoundStrips <= C::kThreads && C::kRoundStrips % kStripWarps == 0);

  struct Shared {
    typename Weights::Chunk ring[kWarps][C::kRingChunks];
    alignas(16) Operand input[kAllChunks * kChunkDepth];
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
        fetchChunk(depthWarp) {}

  MLAC_DEVICE void run() {
    if constexpr (!kRoutesLate)
      ptx::releaseNext();
    if constexpr (C::kRoutingSettled)
      route();
    int primed = 0;
    for (; primed < C::kRingChunks && canFetchEarly(); ++primed)
      fetchInto(primed);
    if constexpr (C::kHasNorm)
      prefetchBytes(pointers.norm, 4 * C::kDepth, place.thread, C::kThreads);
    [[maybe_unused]] const int context = C::kMerges ? step.sequenceList[0].context : 0;

    ptx::awaitPrevious();
    if constexpr (kRoutesLate) {
      ptx::releaseNext();
      route();
      for (; primed < C::kRingChunks; ++primed)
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
  static MLAC_DEVICE unsigned slotOfChunk(unsigned chunk) {
    return C::kSummedSlots == 1 ? 0 : chunk / Weights::kChunks;
  }
  static MLAC_DEVICE bool chunkExists(int chunk) { return kAllChunks % C::kDepthWarps == 0 || chunk < kAllChunks; }
  MLAC_DEVICE int fetchSlot() const { return set + slotOfStrip(fetchStrip) + slotOfChunk(fetchChunk); }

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

  /// Starts the copy of the warp's next chunk. It commits even when none is left, so that every wait counts alike.
  MLAC_DEVICE void fetchInto(int position) {
    if (fetchStrip < kAllStrips && chunkExists(fetchChunk))
      Weights::fetch(shared.ring[place.warp][position],
                     static_cast<const char *>(pointers.weights) + matrixOf(fetchSlot()) * Weights::kMatrixBytes,
                     fetchStrip - slotOfStrip(fetchStrip) * Weights::kStrips,
                     fetchChunk - slotOfChunk(fetchChunk) * Weights::kChunks, place.lane);
    ptx::commitCopies();
    fetchChunk += C::kDepthWarps;
    if (fetchChunk >= kTurns * C::kDepthWarps) {
      fetchChunk = depthWarp;
      fetchStrip += kStripWarps * stripStride;
    }
  }

  /// Calls `visit(position in shared.input, head, column)` for this thread's share of the padded input.
  template <int kLanes, class Visit> MLAC_DEVICE void forEachPiece(Visit visit) const {
#pragma unroll 4
    for (int position = place.thread * kLanes; position < kAllChunks * kChunkDepth; position += C::kThreads * kLanes) {
      const int slot = slotOfChunk(position / kChunkDepth);
      visit(position, set + slot, position - slot * Weights::kChunks * kChunkDepth);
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
    const auto exists = [](int column) { return C::kDepth % kChunkDepth == 0 || column < C::kDepth; };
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
      store(shared.input + position, values);
    });
    if constexpr (C::kHasNorm && !kScalesInput)
      shareSquares(squares);
  }

  MLAC_DEVICE void stageMerged(int context) {
    for (int column = C::kDepth + place.thread; column < kAllChunks * kChunkDepth; column += C::kThreads)
      shared.input[column] = {};
    const typename C::Splitting splitting(step, 0, context);
    mergeSplits<C::kThreads, C::kDepth>(splitting, pointers, set, 0, place.thread, shared.merging, shared.input);
  }

  MLAC_DEVICE void multiplyStrip(Floats<2> (&partial)[8]) {
    float sums[1][4] = {};
#pragma unroll 1
    for (int chunk = depthWarp; chunk < kTurns * C::kDepthWarps; chunk += C::kDepthWarps) {
      ptx::awaitCopies<C::kRingChunks - 1>();
      ptx::syncWarp();
      if (chunkExists(chunk)) {
        // All 8 columns read the one token.
        OctetOperands b[1];
        const Operand *input = shared.input + chunk * kChunkDepth + place.lane / 8 * 8;
        ptx::loadMatrices(b[0], input);
        ptx::loadMatrices(b[0] + 4, input + kChunkDepth / 2);
        const int slot = slotOfChunk(chunk);
        Weights::accumulate(sums, shared.ring[place.warp][ringPosition], chunk - slot * Weights::kChunks, place.lane, b,
                            C::kCombined ? shared.slotWeights[slot] : 1.0F);
      }
      ptx::syncWarp();
      fetchInto(ringPosition);
      ringPosition = ringPosition + 1 == C::kRingChunks ? 0 : ringPosition + 1;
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
  int fetchStrip, fetchChunk; ///< the next chunk to fetch, a ring's length ahead of the product
  int ringPosition = 0;
};

} // namespace mlac
