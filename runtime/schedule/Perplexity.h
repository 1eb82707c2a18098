// How well a model predicts a text. docs/text.md states the method.
#pragma once

#include "runtime/engine/Engine.h"

#include <cmath>

namespace mlac {

/// A text, cut into windows that are scored on their own.
struct PerplexityJob {
  std::span<const int> tokens;
  std::span<const int> windowStart; ///< goes before each window's share of the tokens, such as a BOS
  int window = 0;                   ///< the most tokens in one, with its start

  /// Refuses a job that has nothing to score. Its logits come in slices of a bounded size.
  Workload workload(const Plan &plan) const;
};

struct Perplexity {
  double surprise = 0; ///< the sum of the scored tokens' negative log probabilities
  int64_t scoredTokens = 0, windows = 0;

  double value() const { return std::exp(surprise / static_cast<double>(scoredTokens)); }
};

/// Scores each token of the text that has another before it in its window. `progress` follows each window.
Perplexity measurePerplexity(Engine &engine, const PerplexityJob &job, int threads,
                             const std::function<void(const Perplexity &soFar)> &progress);

} // namespace mlac
