#include "runtime/profile/Benchmark.h"

#include "runtime/schedule/Generation.h"

#include <algorithm>
#include <chrono>

namespace mlac {
namespace {

class Benchmark {
public:
  Benchmark(Engine &engine, const BenchmarkOptions &options)
      : engine(engine), options(options), sequences(options.batch),
        samplers(options.batch, Sampler(options.sampling, {})), random(options.batch) {
    for (Sequence &sequence : sequences)
      if (options.depth > 0)
        appendRandom({&sequence, 1}, options.depth);
  }
  Benchmark(const Benchmark &) = delete;
  Benchmark &operator=(const Benchmark &) = delete;
  ~Benchmark() { rewindTo(0); }

  double prefillRate() {
    return options.promptLength /
           medianSeconds([&] { appendRandom(std::span(sequences).first(1), options.promptLength); });
  }

  double decodeRate() {
    const double seconds = medianSeconds([&] {
      for (int step = 0; step < options.decodeSteps; ++step)
        appendRandom(sequences, 1);
    });
    return static_cast<double>(options.decodeSteps) * options.batch / seconds;
  }

  Profile profilePrompt() { return profile(1, std::min(options.promptLength, engine.maxStepTokens())); }

  /// Counting slows a step down, so it takes steps of its own.
  void profileDecode(BenchmarkResult &result) {
    constexpr int kSamples = 2;
    const int batch = std::min({options.batch, engine.maxStepTokens(), engine.maxStepOutputs()});
    for (int sample = 0; sample < kSamples; ++sample) {
      result.decode = profile(batch, 1);
      result.weightBytesPerToken += static_cast<double>(result.decode.weightBytes()) / batch / kSamples;
      result.expertsPerLayer += result.decode.selected / kSamples;
    }
  }

private:
  void appendRandom(std::span<Sequence> to, int count) {
    const std::vector<int> tokens = randomTokens(engine.plan(), count * static_cast<int>(to.size()), random);
    std::vector<std::span<const int>> shares;
    shares.reserve(to.size());
    for (size_t i = 0; i < to.size(); ++i)
      shares.push_back(std::span(tokens).subspan(i * count, count));
    advance(engine, to, shares, samplers);
  }

  Profile profile(int batch, int tokensEach) {
    const std::vector<int> tokens = randomTokens(engine.plan(), batch * tokensEach, random);
    std::vector<Request> requests;
    requests.reserve(batch);
    for (size_t i = 0; i < static_cast<size_t>(batch); ++i)
      requests.push_back(
          {&sequences[i], std::span(tokens).subspan(i * tokensEach, tokensEach), Outputs::Last, samplers[i].draw()});
    std::vector<Profile> made(options.profiles ? options.repeats : 1);
    for (Profile &each : made) {
      engine.step(requests, &each);
      rewindTo(options.depth);
    }
    std::ranges::sort(made, {}, &Profile::nanoseconds);
    return made[made.size() / 2];
  }

  void rewindTo(int length) {
    for (Sequence &sequence : sequences)
      engine.truncate(sequence, length);
  }

  double medianSeconds(const std::function<void()> &work) {
    std::vector<double> seconds;
    for (int run = 0; run <= options.repeats; ++run) {
      const auto start = std::chrono::steady_clock::now();
      work();
      if (run > 0)
        seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      rewindTo(options.depth);
    }
    std::ranges::sort(seconds);
    return seconds[seconds.size() / 2];
  }

  Engine &engine;
  BenchmarkOptions options;
  std::vector<Sequence> sequences;
  std::vector<Sampler> samplers;
  std::mt19937 random;
};

} // namespace

BenchmarkResult runBenchmark(Engine &engine, const BenchmarkOptions &options) {
  options.sampling.check(engine.plan().vocabulary);
  Benchmark benchmark(engine, options);
  BenchmarkResult result;
  if (options.promptLength > 0)
    result.prefillTokensPerSecond = benchmark.prefillRate();
  if (options.promptLength > 0 && options.profiles)
    result.prompt = benchmark.profilePrompt();
  if (options.decodeSteps > 0) {
    result.decodeTokensPerSecond = benchmark.decodeRate();
    benchmark.profileDecode(result);
  }
  return result;
}

} // namespace mlac
