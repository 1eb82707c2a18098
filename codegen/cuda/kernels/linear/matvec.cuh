// A linear for one token. It lasts a few microseconds, so latency and instructions count as much as bytes:
//
// - A block takes every `blocks`-th strip, and its warps divide K. One warp works out where the strips lie.
// - Each warp streams its own chunks through a ring in shared memory, with no barrier between warps.
// - The ring fills while the kernel before is still running. A block keeps to half an SM, so that both fit.
// - Each block redoes the small steps before the product (norm, routing, merge) rather than wait for a launch.
#pragma once

#include "linear/epilogue.cuh"
#include "linear/matvec_input.cuh"
#include "selection/route.cuh"

namespace mlac {

template <const auto &S> struct Matvec {
  using Pointers = PointersOf<S>;
  using Weights = WeightsOf<S>;

  static constexpr int kWarps = MatvecTile::kWarps, kStripWarps = kWarps / S.tile.depthWarps;
  /// Experts that share the input follow each other along N, and those that share the output along K.
  static constexpr int kAllStrips = S.strips();
  /// A warp takes a run of neighbouring chunks in each turn, which share the cost of fetching them.
  static constexpr int kRuns = S.tile.runs(S.weights), kAllRuns = S.summedSlots * kRuns;
  /// Where the warps divide evenly among the summed slots, each stays with one. Otherwise this is 0.
  static constexpr int kSlotWarps = S.tile.depthWarps % S.summedSlots == 0 ? S.tile.depthWarps / S.summedSlots : 0;
  static constexpr int kTurns = ceilDiv(kAllRuns, S.tile.depthWarps);
  static_assert(8 * S.tile.blockStrips <= S.threads(), "a thread finishes a pair of channels");

  struct Shared {
    typename Weights::Chunk ring[kWarps][S.tile.ringRuns][S.tile.runChunks];
    StagedInput<S, S.summedSlots, kRuns * S.tile.runChunks * kChunkDepth> input;
    union {
      Floats<2> partials[S.tile.blockStrips][S.tile.depthWarps][8];
      MergeScratch<S.splits.exists ? S.threads() : 1> merging;
    };
    typename Weights::Source sources[S.tile.blockStrips * S.summedSlots];
    float slotWeights[kWarpLanes];
  };
  static_assert(sizeof(Shared::ring) == S.tile.ringRuns * S.tile.ringRunBytes(S.weights) &&
                sizeof(Shared::input.values) == S.tile.inputBytes(S.weights, S.summedSlots) &&
                greater(sizeof(Shared::partials), sizeof(Shared::merging)) == S.tile.partialBytes(S.splits.exists) &&
                sizeof(Shared::sources) <= S.tile.sourceBytes(S.summedSlots));

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    Matvec(step, place, pointers, shared).run();
  }

private:
  /// Where the routing comes from the kernel just before, the next must not start until that one has finished.
  /// It can then read the routing, and fetch its experts, before its own wait.
  static constexpr bool kRoutesLate = S.rule.exists && !S.routingSettled;

  using Product = OneToken<Weights, S.tile.runChunks>;
  /// Whether the ring takes all of a warp's runs before the wait.
  static constexpr bool kHoldsAll = !kRoutesLate && S.tile.ringRuns >= S.tile.turns(S.weights, S.summedSlots);

  MLAC_DEVICE Matvec(const Step &step, const Place &place, const Pointers &pointers, Shared &shared)
      : step(step), place(place), pointers(pointers), shared(shared), set(static_cast<unsigned>(place.block) % S.sets),
        firstStrip(static_cast<unsigned>(place.block) / S.sets),
        stripStride(static_cast<unsigned>(place.blocks) / S.sets),
        strips(S.tile.blockStrips == 1 ? 1 : static_cast<unsigned>(kAllStrips - 1 - firstStrip) / stripStride + 1),
        depthWarp(place.warp % S.tile.depthWarps), stripWarp(kStripWarps == 1 ? 0 : place.warp / S.tile.depthWarps),
        fetchStrip(stripWarp) {}

  MLAC_DEVICE void run() {
    if constexpr (!kRoutesLate)
      ptx::releaseNext();
    // The last warp, since the input goes to the first ones.
    const bool locates = place.warp == kWarps - 1;
    if (locates)
      locateStrips</*kBeforeWait=*/true>();
    if constexpr (S.norm.exists)
      prefetchBytes(pointers.norm, 4 * S.weights.depth, place.thread, S.threads());
    ptx::syncBlock();
    int primed = 0;
#pragma unroll 1
    for (; primed < S.tile.ringRuns && isKnownEarly(slotOf(fetchStrip, runAt(fetchTurn).slot)); ++primed)
      fetchInto(shared.ring[place.warp][primed]);

    if constexpr (S.splits.exists) {
      const Splitting<S> splitting(step);
      ptx::awaitPrevious();
      shared.input.merge(place, pointers, splitting, set, shared.merging);
    } else {
      ptx::awaitPrevious();
      if constexpr (kRoutesLate) {
        ptx::releaseNext();
        if (locates)
          locateStrips</*kBeforeWait=*/false>();
      }
      shared.input.read(place, pointers, set);
    }
    const Result result = resultOf(place.thread);
    const auto residual = Finisher<S>::loadResidual(pointers, 0, result.exists ? result.channel : 0);
    if constexpr (kHoldsAll)
      ptx::awaitCopies<0>();
    ptx::syncBlock();
    if constexpr (kRoutesLate)
#pragma unroll 1
      for (; primed < S.tile.ringRuns; ++primed)
        fetchInto(shared.ring[place.warp][primed]);

    multiply();
    ptx::syncBlock();
    if (result.exists)
      Finisher<S>::finish(step, pointers, 0, set + result.slot, result.channel, total(), residual);
  }

  // `index` counts the block's strips. Each slot folds to a constant unless the slots lie along its axis.
  MLAC_DEVICE unsigned stripAt(int index) const { return firstStrip + index * stripStride; }
  MLAC_DEVICE unsigned slotOfStrip(int index) const {
    return S.spreadSlots == 1 ? 0 : stripAt(index) / Weights::kStrips;
  }
  MLAC_DEVICE int slotOf(int index, int summedSlot) const { return set + slotOfStrip(index) + summedSlot; }

  struct Run {
    int slot, number; ///< among the summed slots, and within that slot
    bool exists;
  };
  MLAC_DEVICE Run runAt(int turn) const {
    const unsigned earlier = kTurns == 1 ? 0 : turn;
    if constexpr (kSlotWarps > 0) {
      const int number = earlier * kSlotWarps + depthWarp % kSlotWarps;
      return {depthWarp / kSlotWarps, number,
              (earlier + 1) * kSlotWarps <= kRuns || kRuns % kSlotWarps == 0 || number < kRuns};
    }
    const unsigned run = earlier * S.tile.depthWarps + depthWarp;
    return {static_cast<int>(run / kRuns), static_cast<int>(run % kRuns),
            kAllRuns % S.tile.depthWarps == 0 || run < kAllRuns};
  }

  /// Shared experts come first among the slots, and need no routing.
  static MLAC_DEVICE bool isKnownEarly(int slot) {
    if constexpr (kRoutesLate)
      return slot < S.rule.shared;
    return true;
  }

  /// Fills in the sources of the slots that are known before the wait, or of the others.
  template <bool kBeforeWait> MLAC_DEVICE void locateStrips() {
    int ownMatrix = 0; // of the slot whose number is the lane
    if constexpr (kRoutesLate && kBeforeWait) {
      ownMatrix = S.rule.experts + place.lane;
    } else if constexpr (S.rule.exists) {
      const auto slot = RouteRule<S>::template choose<S.combined>(step, pointers, 0, place.lane);
      ownMatrix = slot.expert;
      if constexpr (S.combined)
        shared.slotWeights[place.lane] = slot.weight;
    }
#pragma unroll
    for (int first = 0; first < S.tile.blockStrips * S.summedSlots; first += kWarpLanes) {
      const int entry = first + place.lane;
      const int index = entry / S.summedSlots;
      const int slot = slotOf(index, entry % S.summedSlots);
      const int matrix = S.rule.exists ? ptx::shuffle(ownMatrix, slot) : slot;
      if (index < strips && isKnownEarly(slot) == kBeforeWait) {
        shared.sources[entry] =
            Weights::locate(pointers.weights, matrix, stripAt(index) - slotOfStrip(index) * Weights::kStrips);
        if constexpr (Weights::kHasFactors)
#pragma unroll
          for (int g = 0; g < 8; g += 2)
            ptx::prefetch(&Weights::factorsOf(shared.sources[entry], g));
      }
    }
  }

  /// Starts the copy of the warp's next run. It commits even when none is left, so that every wait counts alike.
  MLAC_DEVICE void fetchInto(typename Weights::Chunk *chunks) {
    if (const Run run = runAt(fetchTurn); fetchStrip < strips && run.exists)
      fetchChunks<Weights, S.tile.runChunks>(chunks, shared.sources[fetchStrip * S.summedSlots + run.slot],
                                             run.number * S.tile.runChunks, place.lane);
    ptx::commitCopies();
    if (kTurns == 1 || ++fetchTurn == kTurns) {
      fetchTurn = 0;
      fetchStrip += kStripWarps;
    }
  }

  MLAC_DEVICE float weightOf(const Run &run) const { return S.combined ? shared.slotWeights[run.slot] : 1.0F; }

  MLAC_DEVICE void loadInputs(Product &product, int firstTurn) const {
    product.load(place.lane, [&](OctetOperands &b, int ahead, int own) {
      const Run run = runAt(firstTurn + ahead);
      const int number = run.exists && (kTurns == 1 || firstTurn + ahead < kTurns) ? run.slot * kRuns + run.number : 0;
      shared.input.operands(b, number * S.tile.runChunks + own, place.lane);
    });
  }

  /// Each expert has factors of its own, so they cannot wait for the total.
  MLAC_DEVICE void addRunWithFactors(float (&sums)[1][4], const Product &product, const typename Weights::Chunk *chunks,
                                     const Run &run, int index) const {
    const Floats<2> factors = Weights::factorsOf(shared.sources[index * S.summedSlots + run.slot], place.lane / 4);
    float own[1][4] = {};
#pragma unroll
    for (int i = 0; i < S.tile.runChunks; ++i)
      if (const int chunk = run.number * S.tile.runChunks + i;
          Weights::kChunks % S.tile.runChunks == 0 || chunk < Weights::kChunks)
        product.accumulate(own, chunks[i], i, chunk, place.lane, kSlotWarps > 0 ? 1.0F : weightOf(run), true);
    sums[0][0] += factors.at[0] * own[0][0];
    sums[0][2] += factors.at[1] * own[0][2];
  }

  MLAC_DEVICE void multiply() {
    // Where one load serves all turns, it also serves all strips.
    constexpr bool kLoadsOnce = kTurns <= Product::kTurnsHeld;
    constexpr int kSummingLanes = lesser(kTurns, Product::kTurnsHeld);
    Product product;
    if constexpr (kLoadsOnce)
      loadInputs(product, 0);
    int position = 0;
#pragma unroll 1
    for (int index = stripWarp; index < strips; index += kStripWarps) {
      float sums[1][4] = {};
#pragma unroll 1
      for (int turn = 0; turn < kTurns; ++turn) {
        if (!kLoadsOnce && turn % Product::kTurnsHeld == 0)
          loadInputs(product, turn);
        typename Weights::Chunk *chunks = shared.ring[place.warp][position];
        if constexpr (!kHoldsAll) {
          ptx::awaitCopies<S.tile.ringRuns - 1>();
          ptx::syncWarp();
        }
        if (const Run run = runAt(turn); run.exists) {
          if constexpr (Weights::kHasFactors)
            addRunWithFactors(sums, product, chunks, run, index);
          else
#pragma unroll
            for (int i = 0; i < S.tile.runChunks; ++i)
              if (Weights::kChunks % S.tile.runChunks == 0 || run.number * S.tile.runChunks + i < Weights::kChunks)
                product.accumulate(sums, chunks[i], i, run.number * S.tile.runChunks + i, place.lane,
                                   kSlotWarps > 0 ? 1.0F : weightOf(run),
                                   kSummingLanes == 1 || (place.lane ^ turn) % 4 == 0);
        }
        if constexpr (!kHoldsAll) {
          ptx::syncWarp();
          fetchInto(chunks);
        }
        position = position + 1 == S.tile.ringRuns ? 0 : position + 1;
      }
#pragma unroll
      for (int mask = 1; mask < kSummingLanes; mask *= 2) {
        sums[0][0] += ptx::shuffleXor(sums[0][0], mask);
        sums[0][2] += ptx::shuffleXor(sums[0][2], mask);
      }
      if (const float weight = kSlotWarps > 0 ? weightOf(runAt(0)) : 1.0F; place.lane % 4 == 0)
        shared.partials[index][depthWarp][place.lane / 4] = {sums[0][0] * weight, sums[0][2] * weight};
    }
  }

  /// The pair of channels that a thread finishes.
  struct Result {
    int slot, channel;
    bool exists;
  };
  MLAC_DEVICE Result resultOf(int thread) const {
    const int index = thread / 8;
    const int slot = slotOfStrip(index);
    const int channel = (stripAt(index) - slot * Weights::kStrips) * kStripChannels + thread % 8 * 2;
    return {slot, channel, index < strips && channel < S.weights.channels};
  }

  MLAC_DEVICE Floats<2> total() const {
    const unsigned thread = place.thread;
    Floats<2> sums = {};
#pragma unroll
    for (int i = 0; i < S.tile.depthWarps; ++i) {
      const Floats<2> partial = shared.partials[thread / 8][i][thread % 8];
      sums = {sums.at[0] + partial.at[0], sums.at[1] + partial.at[1]};
    }
    const float factor = shared.input.remainingFactor();
    return {sums.at[0] * Product::kEvenScale * factor, sums.at[1] * Product::kOddScale * factor};
  }

  const Step &step;
  const Place &place;
  const Pointers &pointers;
  Shared &shared;
  const int set, firstStrip, stripStride, strips, depthWarp, stripWarp;
  int fetchStrip, fetchTurn = 0; ///< the next run to fetch, a ring's length ahead of the product
};

} // namespace mlac
