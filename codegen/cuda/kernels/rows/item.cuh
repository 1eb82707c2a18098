#pragma once

#include "common.cuh"

#include "abi/RowSpecs.h"

namespace mlac {

/// A thread's piece of one head of one row.
template <const auto &S> struct Item {
  static constexpr int kItems = headThreadsOf(S);
  int row, head, index;
  bool exists;

  MLAC_DEVICE Item(const Step &step, const Place &place) {
    const unsigned flat = place.block * S.grid.threads + place.thread;
    index = static_cast<int>(flat % kItems);
    head = static_cast<int>(flat / kItems % S.grid.heads);
    row = static_cast<int>(flat / kItems / S.grid.heads);
    exists = row < rowCount<S.grid.space>(step);
  }
};

} // namespace mlac
