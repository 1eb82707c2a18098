#include "tools/run/Speaker.h"

#include "runtime/schedule/Generation.h"
#include "support/Error.h"
#include "text/chat/TextStream.h"
#include "tools/run/Terminal.h"

#include <algorithm>

namespace mlac {

Speaker::Speaker(const RunArguments &arguments, const Artifact &artifact, const ModelText &text,
                 const Workload &workload)
    : arguments(arguments), text(text), sampling(arguments.sampling.over(text.samplingDefaults())),
      context(workload.context), engine(artifact, arguments.device, workload) {}

/// The last token goes in again even if it is cached, since the cache holds no logits.
void Speaker::keepCommonStart(const std::vector<int> &prompt) {
  const int64_t common = std::ranges::mismatch(prompt, history).in1 - prompt.begin();
  engine.truncate(sequence, static_cast<int>(std::min<int64_t>({common, sequence.length, std::ssize(prompt) - 1})));
  history = prompt;
}

std::string Speaker::speak(const std::vector<int> &prompt, int maxTokens, bool (*cancelled)()) {
  keepCommonStart(prompt);
  // The last new token is never fed back, so it needs no room.
  const int allowed = std::min(maxTokens, context - static_cast<int>(prompt.size()) + 1);
  const Tokenizer &tokenizer = text.tokenizer();
  TextStream stream(arguments.stops);
  std::string answer;
  const auto say = [&](const std::string &piece) {
    answer += piece;
    print(piece);
  };

  bool ended = false;
  generate(engine, sequence, prompt, {allowed, /*ignoreEnd=*/true, sampling}, [&](int token) {
    history.push_back(token);
    const std::string_view bytes = tokenizer.bytesOf(token);
    if (!arguments.ignoreEos && text.isEndToken(token))
      ended = true;
    else if (tokenizer.isSpecial(token)) // never printed, but it may be a stop string
      ended = std::ranges::find(arguments.stops, bytes) != arguments.stops.end();
    else
      say(stream.push(bytes));
    ended = ended || stream.stopped() || (cancelled && cancelled());
    return !ended;
  });
  say(stream.finish());
  print("\n");

  if (!ended && allowed < maxTokens)
    warn(concat("the context of ", context, " tokens is full after ", allowed, " new ones",
                context < engine.plan().maxContext ? "; --context sets a larger one"
                                                   : ", at " + engine.plan().describeContextLimit()));
  else if (!ended && !arguments.generate)
    warn(concat("stopped after ", maxTokens, " tokens; --generate allows more"));
  if (sampling.seed) // or every answer would be drawn with the same numbers
    ++*sampling.seed;
  return answer;
}

} // namespace mlac
