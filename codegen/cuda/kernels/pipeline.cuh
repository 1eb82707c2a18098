// Hopper only. A ring of stages in shared memory, which one warpgroup fills while others compute from it.
#pragma once

#include "common.cuh"

namespace mlac {

constexpr int kGroupWarps = 4, kGroupThreads = kGroupWarps * kWarpLanes;

/// 64 columns of 64 rows. Piece p of row r lies at p ^ (r % 8): wgmma's 128-byte swizzle.
using Panel = Vector<unsigned, 4>[64][8];

template <class Stage, int kStages> struct Ring {
  Stage stages[kStages];
  ptx::Barrier filled[kStages], drained[kStages];

  /// By one thread, before a barrier of the whole block.
  MLAC_DEVICE void open(int consumers) {
    for (int i = 0; i < kStages; ++i) {
      ptx::initBarrier(filled[i], kGroupThreads);
      ptx::initBarrier(drained[i], consumers * kGroupThreads);
    }
  }

  /// Each thread's own place in the ring.
  struct Cursor {
    Ring &ring;
    int index = 0;
    unsigned lap = 0; ///< its lowest bit

    /// On the first lap every stage is free at once.
    MLAC_DEVICE Stage &awaitFree() const {
      ptx::awaitBarrier(ring.drained[index], lap ^ 1);
      return ring.stages[index];
    }
    /// The stage counts as filled when the asynchronous copies of all the producer's threads have landed.
    MLAC_DEVICE void finishFilling() {
      ptx::arriveAfterCopies(ring.filled[index]);
      advance();
    }

    /// The same for a stage that the threads have written themselves.
    MLAC_DEVICE void finishWriting() {
      ptx::arrive(ring.filled[index]);
      advance();
    }

    MLAC_DEVICE const Stage &stage() const { return ring.stages[index]; }
    MLAC_DEVICE const Stage &awaitFilled() const {
      ptx::awaitBarrier(ring.filled[index], lap);
      ptx::showToTensorCores();
      return ring.stages[index];
    }
    /// Every thread arrives for itself. One for each warp would do, but compute-sanitizer cannot follow that.
    MLAC_DEVICE void finishReading() {
      ptx::arrive(ring.drained[index]);
      advance();
    }

    MLAC_DEVICE void advance() {
      lap ^= index + 1 == kStages ? 1 : 0;
      index = index + 1 == kStages ? 0 : index + 1;
    }
  };
};

/// Runs `produce` on the block's last warpgroup and `consume(number)` on each of the others. Two consumers get most
/// of the producer's registers: the block starts with 3 x 168, and 2 x 224 + 56 is the same.
template <int kConsumers, class Produce, class Consume>
MLAC_DEVICE void takeRoles(const Place &place, Produce produce, Consume consume) {
  if (const int group = place.warp / kGroupWarps; group == kConsumers) {
    if constexpr (kConsumers == 2)
      ptx::lowerRegisters<56>();
    produce();
    ptx::commitCopies();
    ptx::awaitCopies<0>();
  } else {
    if constexpr (kConsumers == 2)
      ptx::raiseRegisters<224>();
    consume(group);
  }
}

} // namespace mlac
