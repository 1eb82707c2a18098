// Continues a prompt of token ids, or of text.
#include "runtime/session/ArtifactText.h"
#include "support/Error.h"
#include "tools/run/Commands.h"
#include "tools/run/Speaker.h"
#include "tools/run/Stats.h"
#include "tools/run/Terminal.h"
#include "tools/run/TokenFile.h"

namespace mlac {
namespace {

/// A model that was not tuned for chat seldom ends by itself.
constexpr int kDefaultTextTokens = 512;

/// The last token is never fed back. Without --ignore-eos the count is only a bound, and so is the context.
Workload workloadFor(const RunArguments &arguments, const Plan &plan, std::span<const int> prompt, int count) {
  checkTokenIds(prompt, plan);
  const int length = static_cast<int>(prompt.size());
  const int room = arguments.context.value_or(plan.maxContext) - length + 1;
  const int allowed = arguments.ignoreEos ? count : std::min(count, room);
  return {1, arguments.contextFor(length + std::max(allowed - 1, 0)), length, 1};
}

} // namespace

void continueTokens(const RunArguments &arguments, const Artifact &artifact) {
  const std::vector<int> prompt = readTokenFile(arguments.tokens);
  const int count = arguments.generate.value_or(0);
  const Workload workload = workloadFor(arguments, artifact.plan(), prompt, count);
  const int allowed = std::min(count, workload.context - static_cast<int>(prompt.size()) + 1);
  Runner runner(artifact, arguments.device, workload, arguments.drafts);
  prepareToGenerate(runner);

  int made = 0;
  const std::vector<int> endTokens = arguments.ignoreEos ? std::vector<int>() : artifact.plan().endTokens;
  runner.run({{prompt, allowed, arguments.sampling.over({}), endTokens}}, [&](const Event &event) {
    if (event.kind == Event::Kind::Token)
      print(concat(made++ == 0 ? "" : ",", event.token));
    return true;
  });
  print("\n");
  writeStats(arguments, runner);
  if (made == allowed && allowed < count)
    warn(concat("the context is full after ", made, " tokens",
                workload.context < artifact.plan().maxContext ? "" : ", at " + artifact.plan().describeContextLimit()));
}

void continuePrompt(const RunArguments &arguments, const Artifact &artifact) {
  const ModelText text = textOf(artifact);
  const std::string words = arguments.promptText().value_or("");
  const std::vector<int> prompt =
      arguments.suffix ? text.encodeFillInTheMiddle(words, *arguments.suffix) : text.encodePrompt(words);
  if (prompt.empty())
    fail("the prompt is empty, and ", text.name(), " has no token that starts a text");
  const int count = arguments.generate.value_or(kDefaultTextTokens);
  Speaker(arguments, artifact, text, workloadFor(arguments, artifact.plan(), prompt, count)).speak(prompt, count);
}

} // namespace mlac
