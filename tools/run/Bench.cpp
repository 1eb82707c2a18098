// Times a prompt and decode steps, and prints the figures.
#include "runtime/profile/Benchmark.h"
#include "runtime/profile/Trace.h"
#include "support/Json.h"
#include "tools/run/Commands.h"
#include "tools/run/Stats.h"

#include <cmath>
#include <iomanip>
#include <iostream>

namespace mlac {
namespace {

using nlohmann::ordered_json;

ordered_json kernelsOf(const Profile &profile, const Plan &plan) {
  ordered_json kernels = ordered_json::array();
  for (const Profile::Row &row : profile.rows()) {
    const Kernel &kernel = plan.kernels[row.first->kernel];
    kernels.push_back({{"kernel", symbolsOf(kernel)},
                       {"op", opsOf(kernel)},
                       {"first_layers", row.first->label},
                       {"launches", std::llround(row.launches)},
                       {"microseconds", row.nanoseconds / row.launches / 1e3},
                       {"bytes", row.cost.bytes / row.launches},
                       {"operations", row.cost.operations / row.launches}});
  }
  return kernels;
}

void printJson(const BenchmarkResult &result, Runner &runner, bool withProfiles) {
  ordered_json json = {{"device", runner.limits().capacity.device},
                       {"prefill_tokens_per_second", result.prefillTokensPerSecond},
                       {"decode_tokens_per_second", result.decodeTokensPerSecond},
                       {"weight_bytes_per_token", std::llround(result.weightBytesPerToken)},
                       {"experts_per_layer", result.expertsPerLayer}};
  json.update(describeTraffic(result.experts, runner));
  if (withProfiles) {
    json["prompt_kernels"] = kernelsOf(result.prompt, runner.plan());
    json["decode_kernels"] = kernelsOf(result.decode, runner.plan());
  }
  std::cout << json.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

void printText(const BenchmarkResult &result, Runner &runner, std::span<const TracedStep> steps) {
  std::cout << std::fixed << std::setprecision(1) << "device                     " << runner.limits().capacity.device
            << "\nprefill_tokens_per_second  " << result.prefillTokensPerSecond << "\ndecode_tokens_per_second   "
            << result.decodeTokensPerSecond << "\nweight_bytes_per_token     "
            << std::llround(result.weightBytesPerToken) << "\nexperts_per_layer          " << result.expertsPerLayer
            << '\n';
  const ordered_json traffic = describeTraffic(result.experts, runner);
  for (const auto &[name, value] : traffic.items())
    std::cout << std::left << std::setw(27) << name << std::right << value.dump() << '\n';
  for (const TracedStep &step : steps) {
    std::cout << '\n' << step.title << '\n';
    step.profile->printTable(runner.plan(), std::cout);
  }
}

} // namespace

void printBenchmark(const RunArguments &arguments, const Artifact &artifact) {
  std::optional<OutputFile> trace;
  if (!arguments.trace.empty())
    trace.emplace(arguments.trace);
  const BenchmarkOptions options = {
      arguments.promptLength, arguments.generate.value_or(128), arguments.depth,     arguments.batch, arguments.repeats,
      arguments.profile,      arguments.sampling.over({}),      arguments.stepTokens};
  Runner runner(artifact, arguments.device,
                options.workload(arguments.contextFor(options.depth + options.addedTokens())),
                {DraftOptions::Source::None});
  const BenchmarkResult result = runBenchmark(runner, options);

  std::vector<TracedStep> steps = {{"Prompt", &result.prompt}, {"Decode step", &result.decode}};
  std::erase_if(steps, [&](const TracedStep &step) { return !arguments.profile || step.profile->entries.empty(); });
  if (trace) {
    trace->append(traceOf(steps, runner.plan()));
    trace->commit();
  }
  if (arguments.json)
    printJson(result, runner, arguments.profile);
  else
    printText(result, runner, steps);
}

} // namespace mlac
