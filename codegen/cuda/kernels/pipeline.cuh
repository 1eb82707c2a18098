// Hopper only. A ring of stages in shared memory, which one warpgroup fills while others compute from it.
#pragma once

#include "common.cuh"

namespace mlac {

/// 64 columns of 64 rows. Piece p of row r lies at p ^ (r % 8): wgmma's 128-byte swizzle.
using Panel = Vector<unsigned, 4>[64][8];

/// Tells ptxas that the lanes agree on a description. It would otherwise work out each wgmma's own for every lane.
MLAC_DEVICE unsigned long long sameInWarp(unsigned long long lines) {
  return lines >> 32 << 32 | ptx::shuffle(static_cast<unsigned>(lines), 0);
}

template <class Stage, int kStages> struct Ring {
  Stage stages[kStages];
  ptx::Barrier filled[kStages], drained[kStages];

  /// By one thread, before a barrier of the whole block.
  MLAC_DEVICE void open(int consumers, int fillingArrivals = kGroupThreads) {
    for (int i = 0; i < kStages; ++i) {
      ptx::initBarrier(filled[i], fillingArrivals);
      ptx::initBarrier(drained[i], consumers * kGroupThreads);
    }
  }

  /// Each thread's own place in the ring. Every instruction here is taken from the tensor cores' time, so it keeps
  /// offsets rather than an index to multiply.
  struct Cursor {
    Ring &ring;
    unsigned stageOffset = 0, barrierOffset = 0;
    unsigned lap = 0; ///< its lowest bit

    /// On the first lap every stage is free at once.
    MLAC_DEVICE Stage &awaitFree() const {
      ptx::awaitBarrier(at(ring.drained, barrierOffset), lap ^ 1);
      return at(ring.stages, stageOffset);
    }
    /// For bulk copies into the free stage.
    MLAC_DEVICE ptx::Barrier &filling() const { return at(ring.filled, barrierOffset); }
    /// The stage counts as filled when the asynchronous copies of all the producer's threads have landed.
    MLAC_DEVICE void finishFilling() {
      ptx::arriveAfterCopies(at(ring.filled, barrierOffset));
      advance();
    }
    /// The same for a stage that the threads have written themselves.
    MLAC_DEVICE void finishWriting() {
      ptx::arrive(at(ring.filled, barrierOffset));
      advance();
    }

    template <bool kForWgmma = true> MLAC_DEVICE const Stage &awaitFilled() const {
      ptx::awaitBarrier(at(ring.filled, barrierOffset), lap);
      if constexpr (kForWgmma)
        ptx::showToTensorCores();
      return at(ring.stages, stageOffset);
    }
    /// Every thread arrives for itself. One for each warp would do, but compute-sanitizer cannot follow that.
    MLAC_DEVICE void finishReading() {
      ptx::arrive(at(ring.drained, barrierOffset));
      advance();
    }
    /// For a reader that moves on before it has finished. It later passes the result to `finishReading`.
    MLAC_DEVICE unsigned leave() {
      const unsigned left = barrierOffset;
      advance();
      return left;
    }
    MLAC_DEVICE void finishReading(unsigned left) const { ptx::arrive(at(ring.drained, left)); }

  private:
    template <class T> static MLAC_DEVICE T &at(T *first, unsigned bytes) {
      return *reinterpret_cast<T *>(reinterpret_cast<char *>(first) + bytes);
    }

    MLAC_DEVICE void advance() {
      const bool wraps = barrierOffset == (kStages - 1) * sizeof(ptx::Barrier);
      lap ^= wraps ? 1 : 0;
      stageOffset = wraps ? 0 : stageOffset + static_cast<unsigned>(sizeof(Stage));
      barrierOffset = wraps ? 0 : barrierOffset + static_cast<unsigned>(sizeof(ptx::Barrier));
    }
  };
};

/// Runs `produce` on the block's last warpgroup and `consume(number)` on each of the others. Each starts with 168
/// registers where there are two consumers. Those then share what the producer has above `kProducerRegisters`.
/// A block that shares its SM passes 0, or it would wait for registers that are not there.
template <int kConsumers, int kProducerRegisters = 72, class Produce, class Consume>
MLAC_DEVICE void takeRoles(const Place &place, Produce produce, Consume consume) {
  constexpr bool kMovesRegisters = kConsumers == 2 && kProducerRegisters > 0;
  if (const int group = place.warp / kGroupWarps; group == kConsumers) {
    if constexpr (kMovesRegisters)
      ptx::lowerRegisters<kProducerRegisters>();
    produce();
    ptx::commitCopies();
    ptx::awaitCopies<0>();
  } else {
    if constexpr (kMovesRegisters)
      ptx::raiseRegisters<(3 * 168 - kProducerRegisters) / 2>();
    consume(group);
  }
}

/// Runs the `work` of one of two consumers, in which each calls ptx::awaitTurn and ptx::passTurn as often as the other.
template <class Work> MLAC_DEVICE void takeTurns(int group, Work work) {
  if (group == 1)
    ptx::passTurn(0);
  work();
  if (group == 0)
    ptx::awaitTurn(0);
}

} // namespace mlac
