// What a model makes of tokens that are given: their logits, or their perplexity.
#include "runtime/session/ArtifactText.h"
#include "runtime/session/Scoring.h"
#include "tools/run/Commands.h"
#include "tools/run/Npy.h"
#include "tools/run/TokenFile.h"

#include <iomanip>
#include <iostream>

#include <unistd.h>

namespace mlac {
namespace {

constexpr int kDefaultWindow = 2048;

Perplexity perplexityOf(const RunArguments &arguments, const Artifact &artifact, const ScoredText &text) {
  Runner runner(artifact, arguments.device, text.workload(artifact.plan()), {DraftOptions::Source::None});
  const bool showsProgress = isatty(STDERR_FILENO) != 0;
  const Perplexity result = measurePerplexity(runner, text, [&](const Perplexity &soFar) {
    if (showsProgress)
      std::cerr << "\r\x1b[K" << formatCount(soFar.scoredTokens) << " of " << formatCount(std::ssize(text.tokens))
                << " tokens: " << soFar.value();
  });
  std::cerr << (showsProgress ? "\r\x1b[K" : "");
  return result;
}

} // namespace

void writeLogits(const RunArguments &arguments, const Artifact &artifact) {
  const std::vector<int> tokens = readTokenFile(arguments.tokens);
  checkTokenIds(tokens, artifact.plan());
  const int count = static_cast<int>(tokens.size());
  const int prefill = arguments.prefill.value_or(count);
  if (prefill > count)
    fail("--prefill ", prefill, " is more than the ", count, " tokens in ", arguments.tokens);

  OutputFile output(arguments.logits);
  const ScoredSequence sequence = {tokens, prefill, arguments.batch};
  Runner runner(artifact, arguments.device, sequence.workload(arguments.contextFor(count)),
                {DraftOptions::Source::None});
  output.append(npyHeader(count, artifact.plan().vocabulary));
  computeLogits(runner, sequence, [&](std::span<const float> row) {
    output.append({reinterpret_cast<const char *>(row.data()), row.size_bytes()});
  });
  output.commit();
}

void printPerplexity(const RunArguments &arguments, const Artifact &artifact) {
  const int window = arguments.context.value_or(std::min(kDefaultWindow, artifact.plan().maxContext));
  Perplexity result;
  if (arguments.perplexityFile.empty()) {
    result = perplexityOf(arguments, artifact, {readTokenFile(arguments.tokens), {}, window});
  } else {
    const ModelText text = textOf(artifact);
    const std::vector<int> tokens = text.encodePrompt(readTextFile(arguments.perplexityFile));
    const std::span<const int> start = text.promptStart();
    result = perplexityOf(arguments, artifact, {std::span(tokens).subspan(start.size()), start, window});
  }

  if (arguments.json)
    std::cout << nlohmann::ordered_json{{"perplexity", result.value()},
                                        {"tokens", result.scoredTokens},
                                        {"windows", result.windows},
                                        {"context", window}}
              << '\n';
  else
    std::cout << std::fixed << std::setprecision(4) << "perplexity  " << result.value() << "\ntokens      "
              << result.scoredTokens << "\nwindows     " << result.windows << "\ncontext     " << window << '\n';
}

} // namespace mlac
