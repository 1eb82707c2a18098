// mlac-compile: turns a checkpoint, a config or an IR dump into an artifact.
#include "driver/Compile.h"
#include "support/Units.h"
#include "tools/ToolMain.h"
#include "tools/compile/ProgressBar.h"

#include <charconv>
#include <iostream>

#include <unistd.h>

using namespace mlac;

namespace {

[[noreturn]] void failUsage(const std::string &message) { throw CLI::ValidationError(message); }

void declareInput(CLI::App &app, CompileArguments &arguments) {
  app.add_option(
      "model", arguments.model,
      "A checkpoint folder, owner/name on the Hugging Face hub, a config file or an IR dump; - reads standard input");
  app.add_option("--revision", arguments.revision, "For a model on the hub: a branch, tag or commit (default: main)")
      ->type_name("NAME");
  app.add_option("-o,--output", arguments.output, "The artifact to write, a folder")->type_name("ARTIFACT");
  auto *weights = app.add_option("--weights", arguments.weights,
                                 "The checkpoint for a config or an IR dump: a folder, or owner/name")
                      ->type_name("CHECKPOINT");
  const auto readSeed = [&](const std::string &text) {
    const char *end = text.data() + text.size();
    if (const auto result = std::from_chars(text.data(), end, arguments.randomSeed.emplace());
        result.ec != std::errc() || result.ptr != end)
      failUsage("--random-weights takes a whole number that is not negative, not '" + text + "'");
  };
  app.add_option_function<std::string>("--random-weights", readSeed, "Fill the model with random weights")
      ->type_name("SEED")
      ->excludes(weights);
  app.add_option("--ignore-tensors", arguments.ignoreTensors,
                 "Allow the checkpoint's matching tensors to go unused; may repeat")
      ->type_name("GLOB")
      ->allow_extra_args(false);
}

void declareTarget(CLI::App &app, CompileArguments &arguments) {
  app.add_option("--target", arguments.target, "Default: cuda where a GPU is found or with --gpu-memory, else cpu")
      ->check(CLI::IsMember({"cuda", "cpu"}));
  app.add_option("--arch", arguments.arch,
                 "CUDA: sm_80 to sm_121 (default: the GPU's own, else sm_80). CPU: native (default), generic, avx2, "
                 "avx512, avx512vnni, amx")
      ->type_name("NAME");
  app.add_option("--precision", arguments.precision, "CPU: exact is float32 throughout (default: fast)")
      ->check(CLI::IsMember({"fast", "exact"}));
  app.add_option("--marlin-rule", arguments.marlinRule,
                 "CUDA: pad widens a layer that misses the rule, instead of using the fallback (default: strict)")
      ->check(CLI::IsMember({"strict", "pad"}));
  app.add_option("--quantize", arguments.quantise, "Round unquantised or FP8 layers to 4 bits")
      ->check(CLI::IsMember({"int4"}));
  app.add_option("--activations", arguments.activations,
                 "sm_90: fp8 rounds the inputs of FP8 linears in large steps, for twice the rate (default: bf16)")
      ->check(CLI::IsMember({"bf16", "fp8"}));
  app.add_option("--cache-type", arguments.cacheType,
                 "fp8 nearly halves the KV cache, and rounds it more (default: bf16)")
      ->check(CLI::IsMember({"bf16", "fp8"}));
  app.add_option("--tp", arguments.ranks, "Shard the model over this many ranks, for mpirun -n N (default: 1)")
      ->type_name("N")
      ->check(CLI::Range(1, 1 << 20).description(""));
  app.add_option("--offload", arguments.offload,
                 "CUDA: keep the routed experts in the host's memory (default: if only that fits this machine's GPU)")
      ->check(CLI::IsMember({"experts", "none"}));
  app.add_option("--host-arch", arguments.hostArch,
                 "The CPU for offloaded experts, as --arch names it (default: native)")
      ->type_name("NAME");
  app.add_flag("--no-absorb", arguments.noAbsorb, "Keep attention expanded, with a cache for each head");
  app.add_flag("--no-draft", arguments.noDraft, "Leave out the checkpoint's draft layer");
  app.add_option("--force-fallback", arguments.forceFallback,
                 "Send the matching linears to the fallback kernel; may repeat")
      ->type_name("GLOB")
      ->allow_extra_args(false);
  app.add_option("--nvrtc", arguments.nvrtc, "The NVRTC library, or a folder that holds it")->type_name("PATH");
  app.add_option("--kernel-dir", arguments.kernelFolder, "Take CUDA templates from this folder")->type_name("DIR");
  app.add_flag("--tune", arguments.tune,
               "Time each kernel's variants on this GPU, and keep the fastest for later compiles");
  app.add_option("--tuning", arguments.tuningFile,
                 "The tuning file to use, or none (default: the one that --tune keeps)")
      ->type_name("FILE");
}

void addSize(CLI::App &app, const std::string &name, std::optional<int64_t> &bytes, const std::string &help) {
  const auto read = [name, &bytes](const std::string &text) {
    bytes = parseBytes(text, /*leastWithoutUnit=*/kMiB); // nvidia-smi's 24564 counts MiB
    if (!bytes)
      failUsage(name + " takes a size with its unit, such as 24GiB, not '" + text + "'");
  };
  app.add_option_function<std::string>(name, read, help)->type_name("SIZE");
}

void declareInspection(CLI::App &app, CompileArguments &arguments) {
  app.add_option("--report", arguments.report, "Write the compile report as JSON; - prints it")->type_name("FILE");
  app.add_option("--explain", arguments.explain,
                 "Write a web page: what fits which GPU, and a layer through the passes")
      ->type_name("FILE.html");
  app.add_option("--profile", arguments.profile, "Show this trace of mlac-run --trace on the page of --explain")
      ->type_name("FILE");
  addSize(app, "--cache-memory", arguments.cacheBytes, "Report the tokens that this much cache holds");
  addSize(app, "--gpu-memory", arguments.gpuBytes,
          "Report the smallest --tp that fits GPUs with this much memory each, and the room for the cache");
  app.add_option("--dump-ir", arguments.dumpFolder,
                 "Write the IR after each pass, and with -o the kernels' code; - prints the IR")
      ->type_name("DIR");
  app.add_flag("--print-pipeline", arguments.printPipeline, "List the passes, and stop");
  app.add_option("--stop-after", arguments.stopAfter, "Print the IR after this pass or the frontend, and stop")
      ->type_name("PASS");
  app.add_option("--only-layer", arguments.onlyLayer, "Of the IR, print only the layer with this number or name")
      ->type_name("LAYER");
  app.add_option("--only-program", arguments.onlyProgram, "Of the IR, print only this program, such as token or prompt")
      ->type_name("NAME");
  app.add_flag("--emit-bytecode", arguments.emitBytecode, "Write the IR as MLIR bytecode");
}

CompileResult compileInView(const CompileArguments &arguments) {
  ProgressBar bar;
  const CompileObserver observer = {
      .diagnose =
          [&](Severity severity, const std::string &message) {
            const char *label = severity == Severity::Error ? "error" : "warning";
            bar.printLine(severity == Severity::Note ? message : concat("mlac-compile: ", label, ": ", message));
          },
      .progress = [&](std::string_view task, int64_t done, int64_t total) { bar.update(task, done, total); },
      .poll = ProgressBar::stopIfInterrupted};
  try {
    return compile({arguments, observer});
  } catch (const UsageError &error) {
    failUsage(error.what());
  }
}

void print(const CompileResult &result, const CompileArguments &arguments) {
  for (const std::string &pass : result.passes)
    std::cout << pass << '\n';
  std::cout << result.ir;
  // What has gone to standard output must stand there alone, for the next program in a pipe.
  const bool isTaken = arguments.report == "-" || arguments.explain == "-" || arguments.dumpFolder == "-";
  std::ostream &out = isTaken ? std::cerr : std::cout;
  out << result.summary;
  if (!result.tuning.empty())
    out << "Tuning    " << result.tuning << '\n';
  if (!result.summary.empty() && !arguments.explain.empty() && arguments.explain != "-")
    out << "Page      " << arguments.explain << '\n';
  if (result.hasArtifact)
    out << "Artifact  " << arguments.output << (result.hasWeights ? "" : ", without weights") << '\n';
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Compiles a DeepSeek-family model into an artifact for mlac-run.", "mlac-compile");
  CompileArguments arguments;
  declareInput(app, arguments);
  declareTarget(app, arguments);
  declareInspection(app, arguments);
  return toolMain(app, argc, argv, [&] {
    if (arguments.model.empty() && !arguments.printPipeline)
      failUsage("the model is required");
    if (arguments.output.empty() && arguments.report.empty() && arguments.explain.empty() && !arguments.cacheBytes &&
        !arguments.gpuBytes && arguments.dumpFolder.empty() && arguments.stopAfter.empty() &&
        !arguments.printPipeline && !arguments.tune)
      failUsage("-o ARTIFACT is required, unless --explain, --report, --cache-memory, --gpu-memory, --tune, --dump-ir, "
                "--stop-after or --print-pipeline is all that is wanted");
    if (arguments.emitBytecode && !arguments.stopAfter.empty() && isatty(STDOUT_FILENO) != 0)
      failUsage("bytecode is not for a terminal. Send standard output to a file or a pipe");
    print(compileInView(arguments), arguments);
  });
}
