#include "tools/run/Arguments.h"

#include "support/Error.h"
#include "text/chat/TextSettings.h"
#include "tools/run/LineEditor.h"
#include "tools/run/Terminal.h"

#include <unistd.h>

namespace mlac {
namespace {

std::string readTypedText() {
  LineEditor editor("");
  std::string text;
  while (const std::optional<std::string> line = editor.readLine())
    text += *line + '\n';
  return text;
}

} // namespace

SamplingOptions SamplingFlags::over(SamplingOptions defaults) const {
  // A filter would do nothing to a greedy choice, so asking for one asks for sampling.
  const bool turnsSamplingOn = defaults.temperature == 0 && (topK || topP || minP);
  defaults.temperature = temperature.value_or(turnsSamplingOn ? 1 : defaults.temperature);
  defaults.topK = topK.value_or(defaults.topK);
  defaults.topP = topP.value_or(defaults.topP);
  defaults.minP = minP.value_or(defaults.minP);
  defaults.repetitionPenalty = repetitionPenalty.value_or(defaults.repetitionPenalty);
  defaults.presencePenalty = presencePenalty.value_or(defaults.presencePenalty);
  defaults.frequencyPenalty = frequencyPenalty.value_or(defaults.frequencyPenalty);
  defaults.seed = seed;
  return defaults;
}

int RunArguments::contextFor(int64_t needed) const {
  if (context && needed > *context)
    fail("the job needs a context of ", needed, " tokens, more than --context ", *context);
  return context.value_or(static_cast<int>(needed));
}

std::optional<std::string> RunArguments::promptText() const {
  if (!prompt && promptFile.empty())
    return std::nullopt;
  const std::string typed(checkedText(prompt.value_or(""), "--prompt"));
  std::string text = promptFile.empty() ? "" : readTextFile(promptFile);
  if (text.ends_with('\n'))
    text.resize(text.size() - (text.ends_with("\r\n") ? 2 : 1));
  return text + (text.empty() || typed.empty() ? "" : "\n\n") + typed;
}

std::string readTextFile(const std::string &name) {
  const std::string path = name == "-" ? "/dev/stdin" : name;
  const bool isTyped = path == "/dev/stdin" && isatty(STDIN_FILENO);
  return std::string(checkedText(isTyped ? readTypedText() : readFile(path, kMaxTextBytes), path));
}

} // namespace mlac
