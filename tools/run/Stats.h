#pragma once

#include "runtime/schedule/Runner.h"
#include "support/Json.h"
#include "tools/run/Arguments.h"

namespace mlac {

/// Writes the file of --stats, if there is one, for all that the runner has generated.
inline void writeStats(const RunArguments &arguments, Runner &runner) {
  if (arguments.stats.empty())
    return;
  const GenerationStats stats = runner.stats();
  const nlohmann::ordered_json json = {{"tokens", stats.tokens},
                                       {"steps", stats.steps()},
                                       {"drafted", stats.drafted},
                                       {"accepted", stats.accepted},
                                       {"tokens_per_second", stats.tokensPerSecond()}};
  writeFile(arguments.stats, json.dump() + "\n");
}

} // namespace mlac
