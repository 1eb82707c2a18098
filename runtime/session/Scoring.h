// What a model makes of tokens that are given: their logits, or their perplexity.
#pragma once

#include "runtime/schedule/Runner.h"

#include <cmath>

namespace mlac {

/// Tokens of which the first `prefill` go in as a prompt, and the rest one by one. With a `batch` above 1, other
/// sequences of random tokens and lengths share every step.
struct ScoredSequence {
  std::span<const int> tokens;
  int prefill = 0, batch = 1;

  Workload workload(int context) const;
};

/// Hands over the logits of each token.
void computeLogits(Runner &runner, const ScoredSequence &sequence, const LogitsSink &sink);

/// A text, cut into windows that are scored on their own.
struct ScoredText {
  std::span<const int> tokens;
  std::span<const int> windowStart; ///< goes before each window's share of the tokens, such as a BOS
  int window = 0;                   ///< the most tokens in one, with its start

  /// Refuses a text that has nothing to score. Its logits come in slices of a bounded size.
  Workload workload(const Plan &plan) const;
};

struct Perplexity {
  double surprise = 0; ///< the sum of the scored tokens' negative log probabilities
  int64_t scoredTokens = 0, windows = 0;

  double value() const { return std::exp(surprise / static_cast<double>(scoredTokens)); }
};

/// Scores each token of the text that has another before it in its window. `progress` follows each window.
Perplexity measurePerplexity(Runner &runner, const ScoredText &text,
                             const std::function<void(const Perplexity &soFar)> &progress);

} // namespace mlac
