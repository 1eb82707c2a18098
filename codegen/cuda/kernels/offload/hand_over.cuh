// The GPU's side of a hand-over, which abi/HandOver.h draws.
#pragma once

#include "common.cuh"

#include "abi/OffloadSpecs.h"

namespace mlac {

template <const auto &S> struct Start {
  using Shared = NoShared;

  /// The fence also covers the input, which an earlier kernel has written.
  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    ptx::releaseNext();
    ptx::awaitPrevious();
    for (int pair = place.thread; pair < step.tokens * S.slots; pair += StartSpec::threads())
      pointers.hostExperts[pair] = pointers.slotExperts[pair];
    ptx::syncBlock();
    if (place.thread == 0) {
      ptx::orderWithHost();
      ptx::storeToHost(&pointers.flags->isHostsTurn, 1);
    }
  }
};

template <const auto &S> struct Wait {
  using Shared = NoShared;

  static MLAC_DEVICE void run(const Step &, const Place &place, const PointersOf<S> &pointers, Shared &) {
    ptx::releaseNext();
    ptx::awaitPrevious();
    if (place.thread != 0)
      return;
    const unsigned long long deadline = ptx::nanoseconds() + 1'000'000ULL * S.patienceMilliseconds;
    while (true) {
      // Each load crosses the bus, so both start before either is needed.
      const int isHostsTurn = ptx::loadFromHost(&pointers.flags->isHostsTurn);
      const int hasFailed = ptx::loadFromHost(&pointers.flags->hasFailed);
      if (isHostsTurn == 0 || hasFailed != 0)
        break;
      if (ptx::nanoseconds() > deadline)
        ptx::storeToHost(&pointers.flags->hasFailed, 1);
    }
    ptx::orderWithHost();
  }
};

template <const auto &S> struct Collect {
  using Shared = NoShared;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    constexpr int kRowBlocks = S.rowBlocks();
    const int row = place.block / kRowBlocks;
    const int column = place.block % kRowBlocks * CollectSpec::threads() + place.thread;
    ptx::releaseNext();
    ptx::awaitPrevious();
    if (column >= S.width)
      return;

    bool isHeld[S.slots];
    float values[S.slots];
#pragma unroll
    for (int slot = 0; slot < S.slots; ++slot)
      isHeld[slot] = pointers.places[pointers.slotExperts[row * S.slots + slot]] != kNotHeld;
    // All loads from the host go first, and share their latency.
#pragma unroll
    for (int slot = 0; slot < S.slots; ++slot)
      values[slot] = isHeld[slot] ? 0 : ptx::loadFromHost(RowsOf<S.reply>::from(pointers.reply, row, slot) + column);
    float sum = 0;
    if constexpr (S.residual.exists)
      sum = toFloat(RowsOf<S.residual>::from(pointers.residual, row)[column]);
#pragma unroll
    for (int slot = 0; slot < S.slots; ++slot)
      sum += pointers.slotWeights[row * S.slots + slot] *
             (isHeld[slot] ? toFloat(RowsOf<S.input>::from(pointers.input, row, slot)[column]) : values[slot]);
    store<1>(RowsOf<S.output>::to(pointers.output, step, row) + column, {sum});
  }
};

} // namespace mlac
