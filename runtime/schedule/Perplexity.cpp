#include "runtime/schedule/Perplexity.h"

#include "runtime/schedule/Generation.h"
#include "support/Error.h"
#include "support/Parallel.h"
#include "support/Units.h"

#include <algorithm>
#include <numeric>

namespace mlac {
namespace {

constexpr int64_t kSliceBytes = 128 * kMiB;

double surpriseAt(std::span<const float> logits, int token) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits)
    sum += std::exp(logit - largest);
  return std::log(sum) + largest - logits[token];
}

/// For each of `window` but the first.
std::vector<double> surprisesIn(Engine &engine, std::span<const int> window, int threads) {
  const size_t vocabulary = engine.plan().vocabulary;
  std::vector<double> surprises(window.size() - 1);
  size_t done = 0;
  const std::span<const int> inputs = window.first(surprises.size());
  scoreTokens(engine, inputs, static_cast<int>(inputs.size()), 1, [&](std::span<const float> slice) {
    const size_t rows = slice.size() / vocabulary;
    parallelFor(static_cast<int64_t>(rows), threads, [&](int64_t row, int) {
      surprises[done + row] = surpriseAt(slice.subspan(row * vocabulary, vocabulary), window[done + row + 1]);
    });
    done += rows;
  });
  return surprises;
}

} // namespace

Workload PerplexityJob::workload(const Plan &plan) const {
  const int64_t least = std::max<int64_t>(std::ssize(windowStart), 1) + 1;
  if (window < least)
    fail("perplexity needs a context of at least ", least, " tokens");
  const auto longest = static_cast<int>(std::min<int64_t>(window, std::ssize(windowStart) + std::ssize(tokens)));
  if (longest < least)
    fail("the text is too short: it has no token to predict");
  checkTokenIds(tokens, plan);
  return {1, longest, longest, static_cast<int>(std::clamp<int64_t>(kSliceBytes / 4 / plan.vocabulary, 1, longest))};
}

Perplexity measurePerplexity(Engine &engine, const PerplexityJob &job, int threads,
                             const std::function<void(const Perplexity &)> &progress) {
  const size_t share = job.window - job.windowStart.size();
  const int64_t unscored = std::max<int64_t>(std::ssize(job.windowStart) - 1, 0);
  Perplexity result;
  for (size_t first = 0; first < job.tokens.size(); first += share) {
    const std::span<const int> piece = job.tokens.subspan(first, std::min(share, job.tokens.size() - first));
    std::vector<int> window(job.windowStart.begin(), job.windowStart.end());
    window.insert(window.end(), piece.begin(), piece.end());
    if (window.size() < 2)
      break;
    const std::vector<double> surprises = surprisesIn(engine, window, threads);
    result.surprise = std::accumulate(surprises.begin() + unscored, surprises.end(), result.surprise);
    result.scoredTokens += std::ssize(surprises) - unscored;
    ++result.windows;
    if (!std::isfinite(result.surprise))
      fail("the model's logits are not finite in window ", result.windows);
    progress(result);
  }
  return result;
}

} // namespace mlac
