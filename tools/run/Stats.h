#pragma once

#include "runtime/schedule/Runner.h"
#include "support/Json.h"
#include "tools/run/Arguments.h"

namespace mlac {

/// Empty unless the experts are offloaded.
inline nlohmann::ordered_json describeTraffic(const ExpertTraffic &traffic, Runner &runner) {
  const std::optional<double> share = runner.limits().capacity.gpuExperts;
  if (!share)
    return nlohmann::ordered_json::object();
  return {{"gpu_experts", *share},         {"expert_hits", traffic.hits},     {"expert_misses", traffic.misses},
          {"expert_swaps", traffic.swaps}, {"host_bytes", traffic.hostBytes}, {"host_seconds", traffic.hostSeconds}};
}

/// Writes the file of --stats, if there is one, for all that the runner has generated.
inline void writeStats(const RunArguments &arguments, Runner &runner) {
  if (arguments.stats.empty())
    return;
  const GenerationStats stats = runner.stats();
  nlohmann::ordered_json json = {{"tokens", stats.tokens},
                                 {"steps", stats.steps()},
                                 {"drafted", stats.drafted},
                                 {"accepted", stats.accepted},
                                 {"tokens_per_second", stats.tokensPerSecond()}};
  json.update(describeTraffic(stats.experts, runner));
  writeFile(arguments.stats, json.dump() + "\n");
}

} // namespace mlac
