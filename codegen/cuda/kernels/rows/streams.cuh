// Hyper-connections: the ops of dialects/model/StreamOps.td.
#pragma once

#include "rows/elementwise.cuh"

namespace mlac {

template <const auto &S> struct JoinStreams : Elementwise<S, JoinStreams<S>> {
  static MLAC_DEVICE Floats<S.grid.lanes> at(const Step &, const PointersOf<S> &pointers, int row, int, int column) {
    const auto *logits = RowsOf<S.logits>::from(pointers.logits, row);
    Floats<S.grid.lanes> sum = {};
#pragma unroll
    for (int stream = 0; stream < S.streams; ++stream) {
      const float weight = sigmoid(toFloat(logits[stream]) * pointers.scale[0] + pointers.base[stream]) + S.epsilon;
      const auto values = load<S.grid.lanes>(RowsOf<S.input>::from(pointers.input, row, stream) + column);
#pragma unroll
      for (int i = 0; i < S.grid.lanes; ++i)
        sum.at[i] += weight * values.at[i];
    }
    return sum;
  }
};

/// Neighbouring threads have the rows of one token's matrix. Spare ones hold zeros, and take part in the shuffles.
template <const auto &S> struct StreamMixture {
  using Shared = NoShared;
  static constexpr int kStreams = S.grid.width, kThreads = S.headThreads();
  using Row = float[kStreams];

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    const Item<S> item(step, place);
    const bool hasRow = item.exists && item.index < kStreams;
    ptx::releaseNext();
    prefetchBytes(pointers.scale, 4 * 3, place.thread, S.grid.threads);
    prefetchBytes(pointers.base, 4 * kStreams * (2 + kStreams), place.thread, S.grid.threads);
    ptx::awaitPrevious();
    const auto logitAt = [&](int run, int index) {
      const int column = run * kStreams + index;
      return toFloat(RowsOf<S.logits>::from(pointers.logits, item.row)[column]) * pointers.scale[run] +
             pointers.base[column];
    };

    Row row = {};
    if (hasRow) {
#pragma unroll
      for (int i = 0; i < kStreams; ++i)
        row[i] = logitAt(2, item.index * kStreams + i);
      soften(row);
    }
    divideColumns(row);
#pragma unroll 1
    for (int iteration = 1; iteration < S.iterations; ++iteration) {
      const float factor = ptx::reciprocal(sumOf(row) + S.epsilon);
      for (float &entry : row)
        entry = hasRow ? entry * factor : 0;
      divideColumns(row);
    }
    if (!hasRow)
      return;
    const auto headAt = [&](int head) { return RowsOf<S.output>::to(pointers.output, step, item.row, head); };
#pragma unroll
    for (int head = 0; head < kStreams; ++head)
      store<1>(headAt(head) + item.index, {row[head]});
    store<1>(headAt(item.index) + kStreams, {2 * sigmoid(logitAt(1, item.index))});
  }

private:
  static MLAC_DEVICE void soften(Row &row) {
    float top = row[0];
    for (const float entry : row)
      top = ptx::larger(top, entry);
    for (float &entry : row)
      entry = ptx::exp2((entry - top) * kLog2E);
    const float factor = ptx::reciprocal(sumOf(row));
    for (float &entry : row)
      entry = entry * factor + S.epsilon;
  }

  static MLAC_DEVICE void divideColumns(Row &row) {
#pragma unroll
    for (int i = 0; i < kStreams; ++i) {
      float sum = row[i];
#pragma unroll
      for (int mask = 1; mask < kThreads; mask *= 2)
        sum += ptx::shuffleXor(sum, mask);
      row[i] *= ptx::reciprocal(sum + S.epsilon);
    }
  }
};

template <const auto &S> struct MixStreams {
  using Shared = NoShared;
  using Values = Floats<S.grid.lanes>;

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &) {
    const Item<S> item(step, place);
    ptx::releaseNext();
    ptx::awaitPrevious();
    if (!item.exists)
      return;
    const int column = item.index * S.grid.lanes;
    Values inputs[S.streams + 1];
#pragma unroll
    for (int stream = 0; stream < S.streams; ++stream)
      inputs[stream] = load<S.grid.lanes>(RowsOf<S.input>::from(pointers.input, item.row, stream) + column);
    inputs[S.streams] = load<S.grid.lanes>(RowsOf<S.branch>::from(pointers.branch, item.row) + column);

    // No store comes between the loads, where it would make each wait for the one before.
    Values sums[S.streams] = {};
#pragma unroll
    for (int pair = 0; pair < S.streams * (S.streams + 1); ++pair) {
      const int to = pair / (S.streams + 1);
      const int from = pair % (S.streams + 1);
      const float weight = toFloat(RowsOf<S.mixture>::from(pointers.mixture, item.row, to)[from]);
#pragma unroll
      for (int i = 0; i < S.grid.lanes; ++i)
        sums[to].at[i] += weight * inputs[from].at[i];
    }
#pragma unroll
    for (int stream = 0; stream < S.streams; ++stream)
      store(RowsOf<S.output>::to(pointers.output, step, item.row, stream) + column, sums[stream]);
  }
};

} // namespace mlac
