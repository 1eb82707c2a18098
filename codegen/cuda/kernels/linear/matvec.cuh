// A linear whose blocks each take one token, or all of a few. It lasts a few microseconds, so latency and instructions
// count as much as bytes:
//
// - A block takes every `blocks`-th strip, and its warps divide K. One warp works out where the strips lie.
// - Each warp streams its own chunks through a ring in shared memory, with no barrier between warps.
// - The ring fills while the kernel before is still running. A block keeps to half an SM, so that another fits.
// - Each block redoes the small steps before the product (norm, routing, merge) rather than wait for a launch.
#pragma once

#include "linear/epilogue.cuh"
#include "linear/matvec_input.cuh"
#include "linear/matvec_products.cuh"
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
  static_assert(8 * S.tile.blockStrips <= TokenShare<S>::kThreads, "a thread finishes a pair of channels");
  static_assert(S.tile.tokens * S.tile.runChunks <= MatvecTile::kColumns);

  using Input = StagedInput<S, S.summedSlots, kRuns * S.tile.runChunks * kChunkDepth>;
  struct Shared {
    typename Weights::template Chunks<kWarps * S.tile.ringRuns * S.tile.runChunks> ring;
    Input input;
    union {
      Floats<2> partials[S.tile.tokens][S.tile.blockStrips][S.tile.depthWarps][8];
      MergeScratch<S.splits.exists ? S.threads() : 1> merging;
    };
    typename Weights::Source sources[S.tile.blockStrips * S.summedSlots];
    float slotWeights[kWarpLanes];
  };
  static_assert(sizeof(Shared::ring) == S.tile.ringRuns * S.tile.ringRunBytes(S.weights) &&
                sizeof(Shared::input.lines) == S.tile.inputBytes(S.weights, S.summedSlots) &&
                greater(sizeof(Shared::partials), sizeof(Shared::merging)) == S.tile.partialBytes(S.splits.exists) &&
                sizeof(Shared::sources) <= S.tile.sourceBytes(S.summedSlots));

  static MLAC_DEVICE void run(const Step &step, const Place &place, const Pointers &pointers, Shared &shared) {
    Matvec(step, place, pointers, shared).run();
  }

private:
  /// Where the routing comes from the kernel just before, the next must not start until that one has finished.
  /// It can then read the routing, and fetch its experts, before its own wait.
  static constexpr bool kRoutesLate = S.rule.exists && !S.routingSettled;

  using Product = MatvecProduct<S>;
  static constexpr int kLaneTokens = lesser(S.tile.tokens, 2);
  static constexpr int kAllTurns = S.tile.turns(S.weights, S.summedSlots);
  static constexpr int kUnrollFactor = kAllTurns <= MatvecTile::kUnrolledTurns ? kAllTurns : 1;
  /// Whether the ring takes all of a warp's runs before the wait.
  static constexpr bool kHoldsAll = !kRoutesLate && S.tile.ringRuns >= kAllTurns;

  MLAC_DEVICE Matvec(const Step &step, const Place &place, const Pointers &pointers, Shared &shared)
      : step(step), place(place), pointers(pointers), shared(shared), share(place),
        row(S.tile.tokens > 1 ? lesser(share.token, rowCount<S.space>(step) - 1)
                              : static_cast<unsigned>(place.block) % rows()),
        set(static_cast<unsigned>(place.block) / rows() % S.sets),
        firstStrip(static_cast<unsigned>(place.block) / rows() / S.sets),
        stripStride(static_cast<unsigned>(place.blocks) / rows() / S.sets),
        strips(S.tile.blockStrips == 1 ? 1 : static_cast<unsigned>(kAllStrips - 1 - firstStrip) / stripStride + 1),
        depthWarp(place.warp % S.tile.depthWarps), stripWarp(kStripWarps == 1 ? 0 : place.warp / S.tile.depthWarps) {}

  /// That have blocks of their own.
  MLAC_DEVICE unsigned rows() const { return S.takesSeveral ? step.tokens : 1; }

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
    for (; primed < S.tile.ringRuns && isTurnKnownEarly(primed); ++primed)
      fetch(primed);

    if constexpr (S.splits.exists) {
      const Splitting<S> splitting(step);
      ptx::awaitPrevious();
      shared.input.merge(place, pointers, splitting, set, shared.merging);
    } else {
      const auto *input = ptx::settled(RowsOf<S.input>::from(pointers.input, row, set));
      ptx::awaitPrevious();
      if constexpr (kRoutesLate) {
        ptx::releaseNext();
        if (locates)
          locateStrips</*kBeforeWait=*/false>();
      }
      shared.input.read(place, pointers, input);
    }
    const Result result = ownResult();
    const auto residual = Finisher<S>::loadResidual(pointers, row, result.exists ? result.channel : 0);
    if constexpr (kHoldsAll || Input::kIsCopied)
      ptx::awaitCopies<0>();
    ptx::syncBlock();
    if constexpr (kRoutesLate)
#pragma unroll 1
      for (; primed < S.tile.ringRuns; ++primed)
        fetch(primed);

    multiply();
    ptx::syncBlock();
    if (result.exists)
      Finisher<S>::finish(step, pointers, row, set + result.slot, result.channel, total(), residual);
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
      const auto slot = RouteRule<S>::template choose<S.combined>(step, pointers, row, place.lane);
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

  // A warp numbers its turns through all of its strips.

  MLAC_DEVICE int stripOfTurn(unsigned number) const { return stripWarp + number / kTurns * kStripWarps; }
  /// Of the turn's first chunk, in the ring.
  MLAC_DEVICE int placeOfTurn(unsigned number) const {
    return (place.warp * S.tile.ringRuns + number % S.tile.ringRuns) * S.tile.runChunks;
  }
  MLAC_DEVICE bool isTurnKnownEarly(unsigned number) const {
    return isKnownEarly(slotOf(stripOfTurn(number), runAt(number % kTurns).slot));
  }

  /// Starts the copy of a turn's run. It commits even when there is none, so that every wait counts alike.
  MLAC_DEVICE void fetch(unsigned number) {
    const int index = stripOfTurn(number);
    if (const Run run = runAt(number % kTurns);
        (kUnrollFactor == 1 || number < kAllTurns) && index < strips && run.exists)
      fetchChunks<Weights, S.tile.runChunks>(shared.ring, placeOfTurn(number),
                                             shared.sources[index * S.summedSlots + run.slot],
                                             run.number * S.tile.runChunks, place.lane);
    ptx::commitCopies();
  }

  MLAC_DEVICE float weightOf(const Run &run) const { return S.combined ? shared.slotWeights[run.slot] : 1.0F; }

  MLAC_DEVICE void loadInputs(Product &product, const Run &run) const {
    product.load(shared.input, (run.slot * kRuns + run.number) * S.tile.runChunks, place.lane);
  }

  /// What a run's sums are multiplied by. Each expert has factors of its own, so they cannot wait for the total.
  MLAC_DEVICE Floats<2> factorsOf(const Run &run, int index) const {
    const float weight = kSlotWarps > 0 ? 1.0F : weightOf(run);
    Floats<2> factors = {1, 1};
    if constexpr (Weights::kHasFactors)
      factors = Weights::factorsOf(shared.sources[index * S.summedSlots + run.slot], place.lane / 4);
    return {weight * factors.at[0], weight * factors.at[1]};
  }

  MLAC_DEVICE void multiply() {
    Product product = {};
    if (kTurns == 1 && runAt(0).exists) // one load then serves all strips
      loadInputs(product, runAt(0));
#pragma unroll(kUnrollFactor)
    for (int first = 0; first < kAllTurns; first += kTurns) {
      const int index = stripOfTurn(first);
      if (index >= strips)
        break;
      LaneSums<S> sums = {};
#pragma unroll(kUnrollFactor)
      for (int turn = 0; turn < kTurns; ++turn) {
        const Run run = runAt(turn);
        if (kTurns > 1 && run.exists)
          loadInputs(product, run);
        if constexpr (!kHoldsAll) {
          ptx::awaitCopies<S.tile.ringRuns - 1>();
          ptx::syncWarp();
        }
        if (run.exists) {
          const Floats<2> factors = factorsOf(run, index);
          const LaneSums<S> own =
              product.multiply(shared.ring, placeOfTurn(first + turn), run.number * S.tile.runChunks, place.lane);
#pragma unroll
          for (int i = 0; i < 2 * kLaneTokens; ++i)
            sums.at[i / 2].at[i % 2] += factors.at[i % 2] * own.at[i / 2].at[i % 2];
        }
        if constexpr (!kHoldsAll) {
          ptx::syncWarp();
          fetch(first + turn + S.tile.ringRuns);
        }
      }
      keepPartials(sums, index);
    }
  }

  MLAC_DEVICE void keepPartials(LaneSums<S> sums, int index) {
    constexpr unsigned kLanes = Product::kSummingLanes;
    const unsigned lane = place.lane;
    const int firstToken = S.tile.tokens <= 2 ? 0 : lane % 4 / kLanes * 2;
    const bool writes = S.tile.tokens <= 2 ? lane % 4 == 0 : lane % kLanes == 0 && firstToken < S.tile.tokens;
    const float weight = kSlotWarps > 0 ? weightOf(runAt(0)) : 1.0F;
#pragma unroll
    for (int token = 0; token < kLaneTokens; ++token) {
      float (&own)[2] = sums.at[token].at;
#pragma unroll
      for (int mask = 1; mask < kLanes; mask *= 2)
        for (float &sum : own)
          sum += ptx::shuffleXor(sum, mask);
      if (writes)
        shared.partials[firstToken + token][index][depthWarp][lane / 4] = {own[0] * weight, own[1] * weight};
    }
  }

  /// The pair of channels that a thread finishes.
  struct Result {
    int slot, channel;
    bool exists;
  };
  MLAC_DEVICE Result ownResult() const {
    const int index = share.thread / 8;
    const int slot = slotOfStrip(index);
    const int channel = (stripAt(index) - slot * Weights::kStrips) * kStripChannels + share.thread % 8 * 2;
    return {slot, channel,
            index < strips && channel < S.weights.channels && (S.tile.tokens == 1 || share.token == row)};
  }

  MLAC_DEVICE Floats<2> total() const {
    const unsigned thread = share.thread;
    Floats<2> sums = {};
#pragma unroll
    for (int i = 0; i < S.tile.depthWarps; ++i) {
      const Floats<2> partial = shared.partials[share.token][thread / 8][i][thread % 8];
      sums = {sums.at[0] + partial.at[0], sums.at[1] + partial.at[1]};
    }
    const float factor = shared.input.remainingFactor(share.token);
    constexpr Floats<2> kScales = Product::kSumScale;
    return {sums.at[0] * kScales.at[0] * factor, sums.at[1] * kScales.at[1] * factor};
  }

  const Step &step;
  const Place &place;
  const Pointers &pointers;
  Shared &shared;
  const TokenShare<S> share;
  const int row; ///< the warps of a token that the step lacks repeat its last
  const int set, firstStrip, stripStride, strips, depthWarp, stripWarp;
};

} // namespace mlac
