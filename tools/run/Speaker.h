#pragma once

#include "runtime/session/Session.h"
#include "tools/run/AnswerScreen.h"
#include "tools/run/Arguments.h"

namespace mlac {

/// Also warns if the drafts lack their layer.
void prepareToGenerate(Runner &runner);

/// Prints continuations as they come. The cache outlasts each, so a prompt costs only what is new in it.
class Speaker {
public:
  Speaker(const RunArguments &arguments, const Artifact &artifact, const ModelText &text, const Workload &workload);

  /// Prints up to `maxTokens` and ends the line. A warning says why, if it was cut short.
  /// It stops early if `cancelled` says so. A `screen` takes the place of plain standard output.
  void speak(const std::vector<int> &prompt, int maxTokens, bool (*cancelled)() = nullptr,
             AnswerScreen *screen = nullptr);

private:
  const RunArguments &arguments;
  SamplingOptions sampling;
  int context;
  Runner runner;
  Session session;
};

} // namespace mlac
