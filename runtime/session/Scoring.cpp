#include "runtime/session/Scoring.h"

#include "runtime/engine/RandomTokens.h"

#include <algorithm>
#include <limits>

namespace mlac {
namespace {

constexpr int64_t kSliceBytes = 128 * kMiB;

} // namespace

Workload ScoredSequence::workload(int context) const {
  const int first = std::max(prefill, 1);
  const auto stepTokens = static_cast<int>(std::min<int64_t>(int64_t{first} * batch, std::numeric_limits<int>::max()));
  return {batch, context, stepTokens, first + batch - 1};
}

void computeLogits(Runner &runner, const ScoredSequence &sequence, const LogitsSink &sink) {
  const int first = std::max(sequence.prefill, 1);
  const int later = static_cast<int>(sequence.tokens.size()) - first;
  std::mt19937 random(sequence.batch);
  std::vector<Job> jobs(sequence.batch, {.prompt = {}, .maxTokens = later + 1});
  for (Job &filler : std::span(jobs).first(jobs.size() - 1)) {
    filler.prompt = randomTokens(runner.plan(), std::uniform_int_distribution(1, first)(random), random);
    filler.script = randomTokens(runner.plan(), later, random);
  }
  const auto promptEnd = sequence.tokens.begin() + first;
  jobs.back().prompt = std::vector(sequence.tokens.begin(), promptEnd);
  jobs.back().script = std::vector(promptEnd, sequence.tokens.end());
  jobs.back().onLogits = sink;
  runner.run(std::move(jobs));
}

Workload ScoredText::workload(const Plan &plan) const {
  const int64_t least = std::max<int64_t>(std::ssize(windowStart), 1) + 1;
  if (window < least)
    fail("perplexity needs a context of at least ", least, " tokens");
  const auto longest = static_cast<int>(std::min<int64_t>(window, std::ssize(windowStart) + std::ssize(tokens)));
  if (longest < least)
    fail("the text is too short: it has no token to predict");
  checkTokenIds(tokens, plan);
  return {1, longest, longest, static_cast<int>(std::clamp<int64_t>(kSliceBytes / 4 / plan.vocabulary, 1, longest))};
}

Perplexity measurePerplexity(Runner &runner, const ScoredText &text,
                             const std::function<void(const Perplexity &)> &progress) {
  const size_t share = text.window - text.windowStart.size();
  Perplexity result;
  for (size_t first = 0; first < text.tokens.size(); first += share) {
    const std::span<const int> piece = text.tokens.subspan(first, std::min(share, text.tokens.size() - first));
    std::vector<int> window(text.windowStart.begin(), text.windowStart.end());
    window.insert(window.end(), piece.begin(), piece.end());
    if (window.size() < 2)
      break;
    size_t position = 0;
    runner.run({{.prompt = std::move(window), .promptLogprobs = 0}}, [&](const Event &event) {
      if (event.kind == Event::Kind::PromptToken && ++position >= text.windowStart.size()) {
        result.surprise -= event.logprobs.chosen;
        ++result.scoredTokens;
      }
      return true;
    });
    ++result.windows;
    progress(result);
  }
  return result;
}

} // namespace mlac
