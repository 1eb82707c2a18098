#include "tools/run/Speaker.h"

#include "support/Error.h"
#include "tools/DraftFlags.h"
#include "tools/Visible.h"
#include "tools/run/Stats.h"
#include "tools/run/Terminal.h"

#include <algorithm>

#include <unistd.h>

namespace mlac {
namespace {

void show(const std::string &text) { print(isatty(STDOUT_FILENO) != 0 ? visible(text) : text); }

} // namespace

void prepareToGenerate(Runner &runner) {
  if (runner.limits().capacity.lacksRoomForDraft)
    warn(kNoRoomForDraft);
  runner.prepareToGenerate();
}

Speaker::Speaker(const RunArguments &arguments, const Artifact &artifact, const ModelText &text,
                 const Workload &workload)
    : arguments(arguments), sampling(arguments.sampling.over(SamplingOptions::from(text.samplingDefaults()))),
      context(workload.context), runner(artifact, arguments.device, workload, arguments.drafts),
      session(runner, text, workload) {
  prepareToGenerate(runner);
}

void Speaker::speak(const std::vector<int> &prompt, int maxTokens, bool (*cancelled)(), AnswerScreen *screen) {
  // The last new token is never fed back, so it needs no room.
  const int allowed = std::min(maxTokens, context - static_cast<int>(prompt.size()) + 1);
  const Answer answer = session.answer(prompt, {allowed, sampling, arguments.stops, arguments.ignoreEos},
                                       [&](int token, const std::string &piece) {
                                         screen ? screen->show(token, piece) : show(piece);
                                         return !cancelled || !cancelled();
                                       });
  screen ? screen->finish(answer.heldBack) : show(answer.heldBack + "\n");

  writeStats(arguments, runner);
  const bool ended = answer.end != Answer::End::Length;
  if (!ended && allowed < maxTokens)
    warn(concat("the context of ", context, " tokens is full after ", allowed, " new ones",
                context < runner.plan().maxContext ? "; --context sets a larger one"
                                                   : ", at " + runner.plan().describeContextLimit()));
  else if (!ended && !arguments.generate)
    warn(concat("stopped after ", maxTokens, " tokens; --generate allows more"));
  if (sampling.seed) // or every answer would be drawn with the same numbers
    ++*sampling.seed;
}

} // namespace mlac
