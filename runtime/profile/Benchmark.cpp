#include "runtime/profile/Benchmark.h"

#include "runtime/engine/RandomTokens.h"

#include <algorithm>
#include <chrono>

namespace mlac {
namespace {

class Benchmark {
public:
  Benchmark(Runner &runner, const BenchmarkOptions &options)
      : runner(runner), limits(runner.limits()), options(options), sequences(options.batch), random(options.batch) {
    for (KeptSequence &sequence : sequences) {
      sequence.lease.rewindTokens = options.addedTokens();
      if (options.depth > 0)
        runner.run({{.prompt = randomTokens(runner.plan(), options.depth, random), .maxTokens = 1, .kept = &sequence}});
    }
  }
  Benchmark(const Benchmark &) = delete;
  Benchmark &operator=(const Benchmark &) = delete;
  ~Benchmark() { rewindTo(0); }

  double prefillRate() { return options.promptLength / medianSeconds(1, options.promptLength, 1); }

  double decodeRate() {
    const int tokens = options.decodeSteps * options.stepTokens;
    return static_cast<double>(tokens) * options.batch / medianSeconds(options.batch, 1, tokens);
  }

  Profile profilePrompt() { return profile(1, std::min(options.promptLength, limits.stepTokens), 1); }

  /// Counting slows a step down, so it takes steps of its own.
  void profileDecode(BenchmarkResult &result) {
    constexpr int kSamples = 2;
    const int batch = std::min({options.batch, limits.stepTokens, limits.stepOutputs});
    for (int sample = 0; sample < kSamples; ++sample) {
      result.decode = profile(batch, 1, options.stepTokens);
      result.weightBytesPerToken +=
          static_cast<double>(result.decode.weightBytes()) / batch / options.stepTokens / kSamples;
      result.expertsPerLayer += result.decode.selected / kSamples;
    }
  }

private:
  /// For each of the first `batch` sequences, a prompt of `tokens` past the depth, and then an answer of `length`. All
  /// are random, since a model that follows its own choices would keep to a few experts.
  std::vector<Job> randomJobs(int batch, int tokens, int length) {
    std::vector<Job> jobs;
    for (KeptSequence &sequence : std::span(sequences).first(batch)) {
      std::vector<int> prompt(sequence.tokens.begin(), sequence.tokens.begin() + options.depth);
      std::ranges::copy(randomTokens(runner.plan(), tokens, random), std::back_inserter(prompt));
      jobs.push_back({.prompt = std::move(prompt),
                      .maxTokens = length,
                      .sampling = options.sampling,
                      .kept = &sequence,
                      .script = randomTokens(runner.plan(), length - 1, random),
                      .scriptStride = options.stepTokens});
      jobs.back().sampling.seed = options.sampling.seed.value_or(0); // asking the system for one would be timed
    }
    return jobs;
  }

  Profile profile(int batch, int tokensEach, int length) {
    const std::vector<Job> jobs = randomJobs(batch, tokensEach, length);
    std::vector<Profile> made(options.profiles ? options.repeats : 1);
    for (Profile &each : made) {
      each = runner.profile(jobs);
      rewindTo(options.depth);
    }
    std::ranges::sort(made, {}, &Profile::nanoseconds);
    return made[made.size() / 2];
  }

  void rewindTo(int length) {
    for (KeptSequence &sequence : sequences)
      runner.shorten(sequence, length);
  }

  double medianSeconds(int batch, int tokens, int length) {
    std::vector<double> seconds;
    for (int run = 0; run <= options.repeats; ++run) {
      std::vector<Job> jobs = randomJobs(batch, tokens, length);
      const auto start = std::chrono::steady_clock::now();
      runner.run(std::move(jobs));
      if (run > 0)
        seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      rewindTo(options.depth);
    }
    std::ranges::sort(seconds);
    return seconds[seconds.size() / 2];
  }

  Runner &runner;
  ExecutorLimits limits;
  BenchmarkOptions options;
  std::vector<KeptSequence> sequences;
  std::mt19937 random;
};

} // namespace

BenchmarkResult runBenchmark(Runner &runner, const BenchmarkOptions &options) {
  options.sampling.check(runner.plan().vocabulary);
  if (const ExecutorLimits limits = runner.limits();
      options.stepTokens > 1 && options.batch * options.stepTokens > std::min(limits.stepTokens, limits.stepOutputs))
    fail("a step cannot verify ", options.stepTokens, " tokens of each of ", options.batch,
         " sequences: it gives at most ", std::min(limits.stepTokens, limits.stepOutputs), " rows of logits");
  Benchmark benchmark(runner, options);
  BenchmarkResult result;
  if (options.promptLength > 0)
    result.prefillTokensPerSecond = benchmark.prefillRate();
  if (options.promptLength > 0 && options.profiles)
    result.prompt = benchmark.profilePrompt();
  if (options.decodeSteps > 0) {
    const ExpertTraffic before = runner.stats().experts;
    result.decodeTokensPerSecond = benchmark.decodeRate();
    result.experts = runner.stats().experts.since(before);
    benchmark.profileDecode(result);
  }
  return result;
}

} // namespace mlac
