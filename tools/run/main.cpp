// mlac-run: chats, generates, scores or benchmarks with an artifact.
#include "runtime/artifact/OutputGuard.h"
#include "runtime/devices/ranks/Ranks.h"
#include "runtime/engine/Followers.h"
#include "support/Error.h"
#include "text/chat/TextStream.h"
#include "tools/ChatFlags.h"
#include "tools/DraftFlags.h"
#include "tools/MemoryFlags.h"
#include "tools/ModelName.h"
#include "tools/ToolMain.h"
#include "tools/run/Commands.h"

#include <charconv>

using namespace mlac;

namespace {

constexpr int kMaxBatch = 4096, kMaxThreads = 1024;
constexpr const char *kBenchmarkGroup = "Benchmark";
constexpr const char *kSamplingGroup = "Sampling (for text, the defaults are the model's; otherwise greedy)";

/// CLI11 would take -1 for the largest seed.
std::string checkSeed(const std::string &text) {
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  return error == std::errc() && *end == '\0' ? "" : text + " is not a whole number from 0 to 2^64 - 1";
}

void declareTextOptions(CLI::App &app, RunArguments &arguments) {
  app.option_defaults()->group("Text");
  auto *chat = app.add_flag("--chat", arguments.chat, "Converse on standard input, or answer --prompt alone");
  app.add_option("--system", arguments.system, "The chat's system message")->needs(chat);
  app.add_flag("--parse-markers", arguments.parseMarkers,
               "Let messages spell special tokens and the template's markers")
      ->needs(chat);
  addChatFlags(app, arguments.chatOverrides);
  app.add_flag("--interactive", arguments.interactive, "Chat as at a terminal, which mpirun hides")->needs(chat);
  app.add_option_function<std::string>(
      "--prompt", [&](const std::string &text) { arguments.prompt = text; }, "Print the continuation of this text");
  app.add_option("--prompt-file", arguments.promptFile,
                 "The same for a UTF-8 file, which comes before any --prompt; - is standard input")
      ->type_name("FILE");
  app.add_option_function<std::string>(
         "--suffix", [&](const std::string &text) { arguments.suffix = text; },
         "Fill in the middle, between the prompt and this text")
      ->excludes(chat);
  // A list option would take "[END]" for a list of its own.
  app.add_option_function<std::string>(
         "--stop", [&](const std::string &text) { arguments.stops.push_back(text); },
         "End the output before this text; may repeat")
      ->trigger_on_parse();
  app.add_option("--perplexity", arguments.perplexityFile,
                 "Print the perplexity of a UTF-8 file, or of --tokens, in windows of --context")
      ->type_name("[FILE]")
      ->expected(0, 1);
}

void declareSamplingOptions(CLI::App &app, SamplingFlags &flags) {
  app.option_defaults()->group(kSamplingGroup);
  app.add_option("--temperature", flags.temperature, "0 is greedy; higher is more random");
  app.add_option("--top-k", flags.topK, "Keep this many of the likeliest tokens; 0 keeps all");
  app.add_option("--top-p", flags.topP, "Keep the likeliest tokens up to this probability");
  app.add_option("--min-p", flags.minP, "Keep tokens at least this share as likely as the likeliest");
  app.add_option("--repetition-penalty", flags.repetitionPenalty, "Weaken all tokens so far by this factor");
  app.add_option("--presence-penalty", flags.presencePenalty, "Take this off the logit of each generated token");
  app.add_option("--frequency-penalty", flags.frequencyPenalty, "The same, for each time that it was generated");
  app.add_option("--seed", flags.seed, "Make the draws repeatable")->check(checkSeed);
}

void declareOptions(CLI::App &app, RunArguments &arguments) {
  const CLI::Range count(0, kMaxCount);
  auto *generate =
      app.add_option("--generate", arguments.generate, "The most new tokens; with --bench, the decode steps")
          ->check(count);
  app.add_flag("--ignore-eos", arguments.ignoreEos, "Go on past an end-of-sequence token")->needs(generate);
  app.add_option("--context", arguments.context, "Cache tokens for each sequence (default: what the job needs)")
      ->check(CLI::Range(1, 1 << 30));
  app.add_option("--threads", arguments.device.threads, "CPU threads (default: all that are available)")
      ->check(CLI::Range(1, kMaxThreads));
  app.add_option("--device", arguments.device.index, "Which GPU to use; further ranks take the next ones (default 0)")
      ->check(CLI::NonNegativeNumber);
  declareMemoryOptions(app, arguments.device);
  app.add_flag("--json", arguments.json, "Print the figures of --bench or --perplexity as JSON");

  declareDraftOptions(app, arguments.drafts);
  app.add_option("--stats", arguments.stats, "After generating, write the counts of tokens, steps and drafts as JSON")
      ->type_name("FILE");

  declareTextOptions(app, arguments);
  declareSamplingOptions(app, arguments.sampling);

  app.option_defaults()->group("Token ids");
  auto *tokens = app.add_option("--tokens", arguments.tokens, "A file of comma-separated token ids")->type_name("FILE");
  auto *logits =
      app.add_option("--logits", arguments.logits, "Write each token's logits as float32 [tokens, vocabulary]")
          ->type_name("OUT.npy")
          ->needs(tokens)
          ->excludes(generate, "--perplexity");
  app.add_option("--prefill", arguments.prefill, "Tokens that go in as a prompt; the rest go one by one (default: all)")
      ->check(count)
      ->needs(logits);
  app.add_option("--batch", arguments.batch, "Sequences in each step, with --logits or --bench")
      ->check(CLI::Range(1, kMaxBatch));

  app.option_defaults()->group(kBenchmarkGroup);
  app.add_flag("--bench", arguments.bench, "Time a prompt and 128 decode steps of random tokens");
  app.add_flag("--profile", arguments.profile, "The same, with each kernel's time, bytes and operations");
  app.add_option("--trace", arguments.trace, "The same, and write the kernels' times for Perfetto")
      ->type_name("OUT.json");
  app.add_option("--prompt-length", arguments.promptLength, "Tokens in the timed prompt (default 512)")->check(count);
  app.add_option("--depth", arguments.depth, "Tokens that each sequence has in the cache beforehand")->check(count);
  app.add_option("--step-tokens", arguments.stepTokens,
                 "Tokens of each sequence that a decode step verifies (default 1)")
      ->check(CLI::Range(1, 1 + DraftOptions::kMostTokens));
  app.add_option("--repeats", arguments.repeats, "Timed runs, of which the median counts (default 5)")
      ->check(CLI::Range(1, 1000));
  app.add_flag("--serial", arguments.device.serial, "On a GPU, start no kernel before the last has ended");
  app.add_flag("--one-rank", arguments.oneRank, "Time rank 0 of a sharded artifact alone, without its collectives");

  app.get_option("--perplexity")->excludes(generate);
  for (const char *name : {"--chat", "--prompt", "--prompt-file"})
    app.get_option(name)->excludes(tokens, "--perplexity");
  for (const char *name : {"--bench", "--profile", "--trace"})
    app.get_option(name)->excludes(tokens, "--perplexity", "--chat", "--prompt", "--prompt-file");
}

using Command = void (*)(const RunArguments &, const Artifact &);

Command chooseCommand(const CLI::App &app, const RunArguments &arguments) {
  if (arguments.chat)
    return chat;
  if (arguments.prompt || !arguments.promptFile.empty())
    return continuePrompt;
  if (app.count("--perplexity") > 0)
    return printPerplexity;
  if (arguments.bench || arguments.profile)
    return printBenchmark;
  if (!arguments.logits.empty())
    return writeLogits;
  if (!arguments.tokens.empty() && arguments.generate)
    return continueTokens;
  throw CLI::ValidationError(
      "nothing to do: give --chat, --prompt, --perplexity or --bench, or --tokens with --generate or --logits");
}

/// Refuses a flag that the command would ignore, and a value that it would refuse only after loading the model.
void checkUsage(const CLI::App &app, const RunArguments &arguments, Command command) {
  const auto require = [](bool holds, const std::string &message) {
    if (!holds)
      throw CLI::ValidationError(message);
  };
  const bool speaks = command == chat || command == continuePrompt;
  const bool scores = command == writeLogits || command == printPerplexity;
  require(arguments.batch == 1 || command == writeLogits || command == printBenchmark,
          "--batch goes with --logits or --bench");
  require(!arguments.json || command == printBenchmark || command == printPerplexity,
          "--json goes with --bench or --perplexity");
  require(!arguments.oneRank || !Ranks::areLaunched(), "--one-rank runs without mpirun");
  require(arguments.stops.empty() || speaks, "--stop goes with --prompt or --chat");
  const bool generates = speaks || command == continueTokens;
  require(arguments.stats.empty() || generates, "--stats goes with --prompt, --chat or --generate");
  require(generates || arguments.drafts.source == DraftOptions::Source::Auto ||
              arguments.drafts.source == DraftOptions::Source::None,
          "--draft goes with --prompt, --chat or --generate; --bench times drafts with --step-tokens");
  require(!arguments.suffix || command == continuePrompt, "--suffix goes with --prompt");
  require(command != printPerplexity || arguments.perplexityFile.empty() != arguments.tokens.empty(),
          "--perplexity takes either a text file or --tokens");
  for (const CLI::Option *option : app.get_options()) {
    require(!scores || option->get_group() != kSamplingGroup || option->empty(),
            option->get_name() + " has no effect on --logits or --perplexity");
    require(command == printBenchmark || option->get_group() != kBenchmarkGroup || option->empty(),
            option->get_name() + " requires --bench");
  }
  try {
    arguments.sampling.over({}).check(0);
    TextStream(arguments.stops).finish();
  } catch (const Error &error) {
    throw CLI::ValidationError(error.what());
  }
}

void checkOutputs(const RunArguments &arguments) {
  if (arguments.logits.empty() && arguments.trace.empty() && arguments.stats.empty())
    return;
  OutputGuard guard;
  guard.protectArtifact(arguments.artifact);
  guard.protect(arguments.tokens, "the file of --tokens");
  guard.protect(arguments.promptFile, "the file of --prompt-file");
  guard.claim("--stats", arguments.stats);
  guard.claim("--logits", arguments.logits);
  guard.claim("--trace", arguments.trace);
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Chats with a model, continues or scores a text, or times the model.", "mlac-run");
  RunArguments arguments;
  declareOptions(app, arguments);
  ModelName model;
  model.declare(app);
  return toolMain(app, argc, argv, [&] {
    arguments.profile |= !arguments.trace.empty();
    const Command command = chooseCommand(app, arguments);
    checkUsage(app, arguments, command);
    arguments.artifact = model.artifact(arguments.device.index);
    checkOutputs(arguments);
    if (arguments.oneRank)
      return command(arguments, Artifact::firstRankAlone(arguments.artifact));
    withArtifact(arguments.artifact, arguments.device, [&](const Artifact &artifact) { command(arguments, artifact); });
  });
}
