// mlac-run: scores tokens, generates or benchmarks with an artifact.
#include "runtime/Benchmark.h"
#include "runtime/Generation.h"
#include "runtime/support/Json.h"
#include "runtime/support/Units.h"
#include "tools/ToolMain.h"
#include "tools/run/Npy.h"
#include "tools/run/TokenFile.h"

#include <cmath>
#include <iostream>

using namespace mlac;

namespace {

constexpr int kMaxCount = 1 << 24, kMaxBatch = 4096, kMaxThreads = 1024;

struct Arguments {
  std::string artifact, tokens, logits;
  std::optional<int> prefill, generate, context;
  int batch = 1, promptLength = 512, depth = 0, repeats = 5;
  bool ignoreEos = false, bench = false, json = false, profile = false;
  DeviceOptions device;

  /// The context to allocate for a job that needs `needed` tokens.
  int contextFor(int64_t needed) const {
    if (context && needed > *context)
      fail("the job needs a context of ", needed, " tokens, more than --context ", *context);
    return context.value_or(static_cast<int>(needed));
  }
};

int saturate(int64_t count) { return static_cast<int>(std::min<int64_t>(count, kMaxCount)); }

std::vector<int> readTokens(const Arguments &arguments, const Artifact &artifact) {
  std::vector<int> tokens = readTokenFile(arguments.tokens);
  checkTokenIds(tokens, artifact.plan());
  return tokens;
}

void writeLogits(const Arguments &arguments, const Artifact &artifact) {
  const std::vector<int> tokens = readTokens(arguments, artifact);
  const int count = static_cast<int>(tokens.size());
  const int prefill = arguments.prefill.value_or(count);
  if (prefill > count)
    fail("--prefill ", prefill, " is more than the ", count, " tokens in ", arguments.tokens);

  OutputFile output(arguments.logits);
  const int first = std::max(prefill, 1);
  Engine engine(artifact, arguments.device,
                {arguments.batch, arguments.contextFor(count), saturate(int64_t{first} * arguments.batch),
                 first + arguments.batch - 1});
  output.append(npyHeader(count, artifact.plan().vocabulary));
  scoreTokens(engine, tokens, prefill, arguments.batch, [&](std::span<const float> rows) {
    output.append({reinterpret_cast<const char *>(rows.data()), rows.size_bytes()});
  });
  output.commit();
}

void printGenerated(const Arguments &arguments, const Artifact &artifact, int count) {
  const std::vector<int> prompt = readTokens(arguments, artifact);
  const int length = static_cast<int>(prompt.size());
  // The last token is never fed back. Without --ignore-eos the count is only a bound, and so is the context.
  const int room = arguments.context.value_or(artifact.plan().maxContext) - length + 1;
  const int allowed = arguments.ignoreEos ? count : std::min(count, std::max(room, 1));
  Engine engine(artifact, arguments.device, {1, arguments.contextFor(length + std::max(allowed - 1, 0)), length, 1});

  int made = 0;
  generate(engine, prompt, {allowed, arguments.ignoreEos}, [&](int token) {
    if (!(std::cout << (made++ == 0 ? "" : ",") << token << std::flush))
      fail("cannot write to standard output");
  });
  std::cout << '\n';
  if (made == allowed && allowed < count)
    std::cerr << "mlac-run: warning: the context is full after " << made << " tokens\n";
}

void printBenchmark(const Arguments &arguments, const Artifact &artifact) {
  const BenchmarkOptions options = {arguments.promptLength, arguments.generate.value_or(128),
                                    arguments.depth,        arguments.batch,
                                    arguments.repeats,      arguments.profile};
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

void declareOptions(CLI::App &app, Arguments &arguments) {
  const CLI::Range count(0, kMaxCount);
  app.add_option("artifact", arguments.artifact, "A folder that mlac-compile wrote")->required();
  auto *tokens = app.add_option("--tokens", arguments.tokens, "A file of comma-separated token ids")->type_name("FILE");
  auto *logits =
      app.add_option("--logits", arguments.logits, "Write each token's logits as float32 [tokens, vocabulary]")
          ->type_name("OUT.npy")
          ->needs(tokens);
  app.add_option("--prefill", arguments.prefill, "Tokens that go in as a prompt; the rest go one by one (default: all)")
      ->check(count)
      ->needs(logits);
  auto *generate = app.add_option("--generate", arguments.generate,
                                  "Print up to this many greedy ids; with --bench, the decode steps (default 128)")
                       ->check(count)
                       ->excludes(logits);
  app.add_flag("--ignore-eos", arguments.ignoreEos, "Go on past an end-of-sequence token")->needs(generate);
  app.add_option("--batch", arguments.batch, "Sequences in each step, with --logits or --bench")
      ->check(CLI::Range(1, kMaxBatch));

  auto *bench =
      app.add_flag("--bench", arguments.bench, "Time a prompt and decode steps of random tokens")->excludes(tokens);
  app.add_option("--prompt-length", arguments.promptLength, "Tokens in the timed prompt (default 512)")
      ->check(count)
      ->needs(bench);
  app.add_option("--depth", arguments.depth, "Tokens that each sequence has in the cache beforehand")
      ->check(count)
      ->needs(bench);
  app.add_option("--repeats", arguments.repeats, "Timed runs, of which the median counts (default 5)")
      ->check(CLI::Range(1, 1000))
      ->needs(bench);
  auto *json = app.add_flag("--json", arguments.json, "Print the figures as JSON")->needs(bench);
  app.add_flag("--profile", arguments.profile, "Also print each kernel's time")->needs(bench)->excludes(json);

  app.add_option("--context", arguments.context, "Cache tokens for each sequence (default: what the job needs)")
      ->check(CLI::Range(1, 1 << 30));
  app.add_option("--threads", arguments.device.threads, "CPU threads (default: all that are available)")
      ->check(CLI::Range(1, kMaxThreads));
  app.add_option("--device", arguments.device.index, "Which GPU to use (default 0)")->check(CLI::NonNegativeNumber);
}

void run(const Arguments &arguments) {
  const bool generates = !arguments.tokens.empty() && arguments.generate;
  if (!arguments.bench && arguments.logits.empty() && !generates)
    throw CLI::ValidationError("nothing to do: give --tokens with --generate or --logits, or give --bench");
  if (generates && arguments.batch != 1)
    throw CLI::ValidationError("--batch goes with --logits or --bench");

  const Artifact artifact(arguments.artifact);
  if (arguments.bench)
    printBenchmark(arguments, artifact);
  else if (generates)
    printGenerated(arguments, artifact, arguments.generate.value_or(0));
  else
    writeLogits(arguments, artifact);
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Runs a model that mlac-compile has compiled.", "mlac-run");
  Arguments arguments;
  declareOptions(app, arguments);
  return toolMain(app, argc, argv, [&] { run(arguments); });
}
