// Chooses some rows' tokens again. A block edits its row in place, draws through the mask, and undoes the edits.
#pragma once

#include "selection/sample.cuh"

#include "abi/Redraw.h"

namespace mlac {

template <const auto &S> struct Redraw {
  using Shared = Findings;

  static MLAC_DEVICE void run(const Step &, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    ptx::releaseNext();
    ptx::awaitPrevious();
    const RowToRedraw job = static_cast<const RowToRedraw *>(pointers.list)[place.block];
    auto *words = static_cast<unsigned *>(pointers.list);
    auto *edits = reinterpret_cast<LogitEdit *>(words + job.firstEdit);
    float *logits = pointers.logits + Offset{job.row} * job.width;

    // An edit keeps the old logit in place of its bias.
    for (int index = place.thread; index < job.edits; index += S.threads()) {
      const LogitEdit edit = edits[index];
      edits[index].bias = logits[edit.token];
      logits[edit.token] = edit.applyTo(logits[edit.token]);
    }
    ptx::syncBlock();
    const Row row = {logits, job.mask == RowToRedraw::kNoMask ? nullptr : words + job.mask, job.width};
    const int token = Chooser<Row>(place, row, job.draw, shared).choose();
    for (int index = place.thread; index < job.edits; index += S.threads())
      logits[edits[index].token] = edits[index].bias;
    // The step has seen all of the row, and the mask could hide a logit that is not finite.
    if (place.thread == 0 && pointers.tokens[job.row] != kNoToken)
      pointers.tokens[job.row] = token;
  }

private:
  struct Row {
    /// Finite, as the chooser wants, and of no weight beside any edited logit.
    static constexpr float kMasked = -1e36F;
    static constexpr int kLanes = S.lanes;
    const float *logits;
    const unsigned *mask;
    int columns;

    MLAC_DEVICE int width() const { return columns; }

    template <class Visit> MLAC_DEVICE void sweep(int thread, Visit visit) const {
#pragma unroll 4
      for (int column = thread * kLanes; column < columns; column += S.threads() * kLanes) {
        const auto values = load<kLanes>(logits + column);
        const unsigned allowed = mask ? mask[column / 32] >> column % 32 : ~0U;
#pragma unroll
        for (int i = 0; i < kLanes; ++i)
          visit((allowed >> i & 1) != 0 ? values.at[i] : kMasked, column + i);
      }
    }
  };
};

} // namespace mlac
