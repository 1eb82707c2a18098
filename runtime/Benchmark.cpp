#include "runtime/Benchmark.h"

#include "runtime/Generation.h"

#include <algorithm>
#include <chrono>

namespace mlac {
namespace {

class Benchmark {
public:
  Benchmark(Engine &engine, const BenchmarkOptions &options)
      : engine(engine), options(options), sequences(options.batch), random(options.batch) {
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
  static std::vector<Request> shareOut(std::span<const int> tokens, std::span<Sequence> among) {
    const size_t each = tokens.size() / among.size();
    std::vector<Request> requests;
    requests.reserve(among.size());
    for (size_t i = 0; i < among.size(); ++i)
      requests.push_back({&among[i], tokens.subspan(i * each, each)});
    return requests;
  }

  void appendRandom(std::span<Sequence> to, int count) {
    const std::vector<int> tokens = randomTokens(engine.plan(), count * static_cast<int>(to.size()), random);
    runRequests(engine, shareOut(tokens, to));
  }

  Profile profile(int batch, int tokensEach) {
    const std::vector<int> tokens = randomTokens(engine.plan(), batch * tokensEach, random);
    Profile made;
    engine.step(shareOut(tokens, std::span(sequences).first(batch)), &made);
    rewindTo(options.depth);
    return made;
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
  std::mt19937 random;
};

} // namespace

BenchmarkResult runBenchmark(Engine &engine, const BenchmarkOptions &options) {
  Benchmark benchmark(engine, options);
  BenchmarkResult result;
  if (options.promptLength > 0)
    result.prefillTokensPerSecond = benchmark.prefillRate();
  if (options.promptLength > 0 && options.profilePrompt)
    result.prompt = benchmark.profilePrompt();
  if (options.decodeSteps > 0) {
    result.decodeTokensPerSecond = benchmark.decodeRate();
    benchmark.profileDecode(result);
  }
  return result;
}

} // namespace mlac
