// Times a prompt and decode steps, and prints the figures.
#include "runtime/Benchmark.h"
#include "runtime/support/Json.h"
#include "tools/run/Jobs.h"

#include <cmath>
#include <iomanip>
#include <iostream>

namespace mlac {

void printBenchmark(const RunArguments &arguments, const Artifact &artifact) {
  const BenchmarkOptions options = {
      arguments.promptLength, arguments.generate.value_or(128), arguments.depth, arguments.batch, arguments.repeats,
      arguments.profile,      arguments.sampling.over({})};
  const int context = arguments.contextFor(options.depth + std::max({options.promptLength, options.decodeSteps, 1}));
  Engine engine(
      artifact, arguments.device,
      {options.batch, context, std::max({options.promptLength, options.depth, options.batch}), options.batch});
  const BenchmarkResult result = runBenchmark(engine, options);

  if (arguments.json) {
    std::cout << nlohmann::ordered_json{{"device", engine.deviceName()},
                                        {"prefill_tokens_per_second", result.prefillTokensPerSecond},
                                        {"decode_tokens_per_second", result.decodeTokensPerSecond},
                                        {"weight_bytes_per_token", std::llround(result.weightBytesPerToken)},
                                        {"experts_per_layer", result.expertsPerLayer}}
              << '\n';
    return;
  }
  std::cout << std::fixed << std::setprecision(1) << "device                     " << engine.deviceName()
            << "\nprefill_tokens_per_second  " << result.prefillTokensPerSecond << "\ndecode_tokens_per_second   "
            << result.decodeTokensPerSecond << "\nweight_bytes_per_token     "
            << std::llround(result.weightBytesPerToken) << "\nexperts_per_layer          " << result.expertsPerLayer
            << '\n';
  for (const auto &[title, profile] : {std::pair("Prompt", &result.prompt), std::pair("Decode step", &result.decode)})
    if (arguments.profile && !profile->entries.empty()) {
      std::cout << '\n' << title << '\n';
      profile->printTable(engine.plan(), std::cout);
    }
}

} // namespace mlac
