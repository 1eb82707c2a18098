// Hopper only. What the attention kernels that use wgmma share. Their keys and values lie in `pages` panels, one after
// the other, for each 64 columns.
#pragma once

#include "attention/softmax.cuh"
#include "pipeline.cuh"

namespace mlac {

/// It guards the queries, which stand apart so that its barriers do not take a whole KiB.
using QueryRing = Ring<NoShared, 1>;

/// wgmma takes no codes, so the producer decodes a page of them on its way into `panelAt(panel)`. Eight threads take a
/// row, which starts at `rowAt(row)`.
template <const auto &S, int kPanels, class RowAt, class PanelAt>
MLAC_DEVICE void decodePage(int thread, int firstColumn, RowAt rowAt, PanelAt panelAt) {
  // As many rows are in flight as the producer's few registers hold.
  constexpr int kRowsAtOnce = kGroupThreads / 8, kHeld = kPanels <= 4 ? 4 : 2;
#pragma unroll 1
  for (int first = thread / 8; first < kPageTokens; first += kHeld * kRowsAtOnce) {
    CodedPieces<S.shape.codes, kPanels> rows[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      rows[i] = {rowAt(first + i * kRowsAtOnce), firstColumn + thread % 8 * 8};
#pragma unroll
    for (int i = 0; i < kHeld * kPanels; ++i)
      panelAt(i % kPanels)[first + i / kPanels * kRowsAtOnce][(thread ^ thread / 8) % 8] =
          rows[i / kPanels].decode(i % kPanels);
  }
  ptx::showToTensorCores();
}

/// Starts the product of 64 rows of queries with the keys, both `kPanels` wide.
template <int kPanels, int kCount>
MLAC_DEVICE void startScores(float (&scores)[kCount], const Panel &queries, const Panel &keys, int pages) {
  const unsigned long long a = ptx::describeLines(queries);
  const unsigned long long b = ptx::describeLines(keys);
  ptx::beginGroupMma();
  ptx::groupMmaOfLines</*kAdds=*/false>(scores, a, b);
#pragma unroll
  for (int i = 1; i < 4 * kPanels; ++i) {
    const unsigned panels = i / 4 * (sizeof(Panel) / 16);
    ptx::groupMmaOfLines</*kAdds=*/true>(scores, a + (panels + i % 4 * 2), b + (panels * pages + i % 4 * 2));
  }
  ptx::commitGroupMma();
}

/// After the wait for them.
template <const auto &S, int kCount> MLAC_DEVICE void takeScores(float (&scores)[kCount]) {
  ptx::pin(scores);
  if constexpr (S.scale < 0) // see RunningSoftmax::kFactor
    for (float &score : scores)
      score = -score;
}

/// `weights` are the softmax's, as A operands. The values' columns start in the panel `first`.
template <int kCount, int kSteps>
MLAC_DEVICE void startAddingValues(float (&sums)[kCount], unsigned (&weights)[kSteps][4], const Panel &first,
                                   int pages) {
  for (unsigned (&operand)[4] : weights)
    ptx::pin(operand);
  ptx::pin(sums);
  const unsigned long long values = ptx::describeLines(first, pages * sizeof(Panel));
  ptx::beginGroupMma();
#pragma unroll
  for (int i = 0; i < kSteps; ++i) // 16 keys are 128 pieces
    ptx::groupMma<BFloat16, /*kTransposed=*/true>(sums, weights[i], values + 128 * i);
  ptx::commitGroupMma();
}

template <int kCount> MLAC_DEVICE void finishAddingValues(float (&sums)[kCount]) {
  ptx::awaitGroupMma<0>();
  ptx::pin(sums);
}

} // namespace mlac
