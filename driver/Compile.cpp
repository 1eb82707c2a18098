// A compile from end to end. Whatever can be refused is checked before the long work starts.
#include "driver/Compile.h"

#include "codegen/cpu/CpuBackend.h"
#include "codegen/cuda/CudaBackend.h"
#include "driver/ArtifactParts.h"
#include "driver/Input.h"
#include "driver/Options.h"
#include "driver/Report.h"
#include "driver/TextFiles.h"
#include "driver/WithoutWarnings.h"
#include "driver/dumps/Listing.h"
#include "driver/explain/Explanation.h"
#include "driver/tuning/Tuning.h"
#include "passes/Passes.h"
#include "runtime/artifact/OutputGuard.h"
#include "support/FileSystem.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <sstream>

using namespace mlir;

namespace mlac {
namespace {

constexpr StringLiteral kFrontend = "frontend";
constexpr std::string_view kStandardStream = "-";

void relay(const Diagnostic &diagnostic, const CompileObserver &observer) {
  std::string message = diagnostic.str();
  if (const auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>())
    message = concat(place.getFilename().str(), ":", place.getLine(), ":", place.getColumn(), ": ", message);
  observer.diagnose(diagnostic.getSeverity() == DiagnosticSeverity::Error ? Severity::Error : Severity::Warning,
                    message);
}

std::string printed(ModuleOp module, const CompileArguments &arguments) {
  if (!arguments.emitBytecode)
    return Listing(module).text({arguments.onlyLayer, arguments.onlyProgram});
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  if (failed(writeBytecodeToFile(module, stream)))
    fail("the IR cannot be written as bytecode");
  return bytes;
}

SmallVector<StringRef> stagesOf(model::OptionsAttr options) {
  SmallVector<StringRef> stages = {kFrontend};
  for (const std::unique_ptr<Pass> &pass : createPipeline(options))
    stages.push_back(pass->getArgument());
  return stages;
}

std::string dumpName(int64_t index, StringRef stage, const CompileArguments &arguments) {
  return llvm::formatv("{0,0+2}-{1}.{2}", index, stage, arguments.emitBytecode ? "mlirbc" : "mlir");
}

/// Empty where the dumps go to no folder.
Path dumpFolderOf(const CompileArguments &arguments) {
  return arguments.dumpFolder == kStandardStream ? "" : arguments.dumpFolder;
}

void checkUsage(const CompileArguments &arguments) {
  const auto refuse = [](bool isWrong, const char *message) {
    if (isWrong)
      throw UsageError(message);
  };
  const auto streams = [](std::initializer_list<std::string_view> files) {
    return llvm::count(files, kStandardStream);
  };
  const bool stops = !arguments.stopAfter.empty();
  const bool isPartial = !arguments.onlyLayer.empty() || !arguments.onlyProgram.empty();
  refuse(arguments.tune && stops, "--tune does not go with --stop-after");
  refuse(!arguments.explain.empty() && stops, "--explain shows a whole compile, and does not go with --stop-after");
  refuse(!arguments.profile.empty() && arguments.explain.empty(),
         "--profile names a trace to show with --explain. To make one, use mlac-run --trace");
  refuse((isPartial || arguments.emitBytecode) && !stops && arguments.dumpFolder.empty(),
         "--only-layer, --only-program and --emit-bytecode are for the IR of --stop-after or --dump-ir");
  refuse(arguments.emitBytecode && (isPartial || arguments.dumpFolder == kStandardStream),
         "bytecode holds one whole module, so it does not go with --only-layer, --only-program or --dump-ir -");
  refuse(arguments.output == kStandardStream && !stops, "an artifact is a folder, and cannot go to standard output");
  refuse(streams({arguments.model, arguments.profile}) > 1, "only one input can come from standard input");
  refuse(streams({arguments.report, arguments.explain, arguments.dumpFolder}) > 1,
         "only one of --report, --explain and --dump-ir can go to standard output");
}

/// Gives the streams the names by which they open.
CompileArguments withStreamsAsPaths(CompileArguments arguments) {
  for (const auto &[file, path] : {std::pair{&arguments.model, "/dev/stdin"},
                                   {&arguments.profile, "/dev/stdin"},
                                   {&arguments.report, "/dev/stdout"},
                                   {&arguments.explain, "/dev/stdout"},
                                   {&arguments.output, ""}}) // with --stop-after, which prints there anyway
    if (*file == kStandardStream)
      *file = path;
  return arguments;
}

void protectInputs(OutputGuard &guard, const CompileArguments &arguments) {
  const Path model = std::filesystem::absolute(arguments.model);
  if (std::filesystem::is_directory(model))
    guard.protectCheckpoint(model);
  else
    guard.protect(model, "the input " + arguments.model);
  if (model.filename() == "config.json")
    guard.protectCheckpoint(model.parent_path());
  if (!arguments.weights.empty())
    guard.protectCheckpoint(arguments.weights);
  guard.protect(arguments.profile, "the trace of --profile");
  guard.protect(arguments.nvrtc, "the library of --nvrtc");
  for (const Path &entry : entriesOf(arguments.kernelFolder))
    if (entry.extension() == ".cuh")
      guard.protect(entry, "a template of --kernel-dir");
  if (arguments.tuningFile != "none")
    guard.protect(arguments.tuningFile, "the file of --tuning");
  for (const Path &entry : entriesOf(userCacheFolder()))
    if (entry.filename().string().starts_with("tuning-"))
      guard.protect(entry, "a tuning file");
}

/// Refuses the outputs whose names are known by now. The guard then serves for the dumps of kernels.
OutputGuard checkOutputs(ModuleOp module, const CompileArguments &arguments) {
  OutputGuard guard;
  protectInputs(guard, arguments);
  if (arguments.stopAfter.empty()) {
    if (!arguments.output.empty())
      guard.claimArtifact(arguments.output);
    guard.claim("--report", arguments.report);
    guard.claim("--explain", arguments.explain);
  }
  if (const Path folder = dumpFolderOf(arguments); !folder.empty())
    for (const auto [index, stage] : llvm::enumerate(stagesOf(model::optionsOf(module)))) {
      guard.check("--dump-ir", folder / dumpName(static_cast<int64_t>(index), stage, arguments));
      if (stage == arguments.stopAfter)
        break;
    }
  return guard;
}

DumpSink dumpsInto(const Path &folder, const OutputGuard &guard, ArtifactWriter *writer) {
  if (folder.empty())
    return nullptr;
  std::error_code error;
  if (std::filesystem::create_directories(folder, error); error)
    fail("cannot make the folder ", folder.string(), ": ", error.message());
  return [folder, &guard, writer](const std::string &name, std::string_view contents) {
    guard.check("--dump-ir", folder / name);
    writeFile(folder / name, contents);
    if (writer)
      writer->expect(folder / name);
  };
}

/// Told of the stage that the module is at when the pipeline starts, and then of each further one.
using StageHandler = llvm::function_ref<void(int64_t index, StringRef name, StringRef summary)>;

/// Runs the passes that the module has not had yet, up to `lastStage` or else to the end.
void runPipeline(ModuleOp module, StringRef lastStage, StageHandler reached) {
  const SmallVector<StringRef> stages = stagesOf(model::optionsOf(module));
  const SmallVector<StringRef> done = passesRunOn(module);
  const auto *resumed = std::prev(llvm::find_if(llvm::reverse(stages), [&](StringRef stage) {
                                    return stage == kFrontend || llvm::is_contained(done, stage);
                                  }).base());
  const auto *last = lastStage.empty() ? std::prev(stages.end()) : llvm::find(stages, lastStage);
  if (last == stages.end())
    throw UsageError("--stop-after takes one of " + llvm::join(stages, ", "));
  if (last < resumed)
    fail("--stop-after ", lastStage.str(), " conflicts with a dump that is already past ", resumed->str());

  SmallVector<std::unique_ptr<Pass>> passes = createPipeline(model::optionsOf(module));
  for (const auto *stage = resumed; stage <= last; ++stage) {
    const auto index = stage - stages.begin();
    const StringRef summary = index == 0 ? "Writes the model as it is defined" : passes[index - 1]->getDescription();
    if (stage != resumed) {
      PassManager manager(module.getContext());
      manager.addPass(std::move(passes[index - 1]));
      if (failed(manager.run(module)))
        fail("the pass ", stage->str(), " failed");
    }
    if (reached)
      reached(index, *stage, summary);
  }
}

std::unique_ptr<Backend> createBackend(model::OptionsAttr options, const CompileArguments &arguments) {
  const cuda::Architecture *target = cuda::architectureNamed(options.getArch());
  if (!target)
    return createCpuBackend(options.getArch());
  // An artifact for a later GPU than this machine's is meant for another machine, and another driver.
  std::optional<cuda::Gpu> gpu = cuda::Gpu::first();
  if (gpu && gpu->capability < target->capability)
    gpu.reset();
  return createCudaBackend({*target, gpu, arguments.nvrtc, arguments.kernelFolder});
}

/// Takes the steps of a compile that need no weights and can fail, and keeps nothing of them.
void rehearse(ModuleOp module, const CompileArguments &arguments) {
  checkOutputs(module, arguments);
  const bool writesArtifact = !arguments.output.empty() && arguments.stopAfter.empty();
  std::optional<ArtifactWriter> writer;
  if (writesArtifact)
    writer.emplace(arguments.output, /*hasWeights=*/true);
  if (writesArtifact || arguments.tune)
    createBackend(model::optionsOf(module), arguments);
  runPipeline(module, arguments.stopAfter, nullptr);
}

void warnOfIdleFlags(ModuleOp module, const CompileArguments &arguments) {
  const Location nowhere = UnknownLoc::get(module.getContext());
  if (!arguments.stopAfter.empty() && (!arguments.output.empty() || !arguments.report.empty()))
    emitWarning(nowhere, "--stop-after writes no artifact and no report");
  if (model::optionsOf(module).getTarget() == model::Target::Cpu &&
      (!arguments.nvrtc.empty() || !arguments.kernelFolder.empty() || arguments.marlinRule == "pad"))
    emitWarning(nowhere, "--nvrtc, --kernel-dir and --marlin-rule have no effect on the cpu target");
  if (model::optionsOf(module).getPrecision() == model::Precision::Exact && arguments.cacheType == "bf16")
    emitWarning(nowhere, "--cache-type bf16 has no effect with --precision exact, which keeps the cache in f32");
}

/// Opened early, so that a path that cannot be written shows before the long work.
void openOutput(std::optional<OutputFile> &file, const Path &path) {
  if (path.empty())
    return;
  std::error_code ignored; // opening the file then says what is wrong
  std::filesystem::create_directories(path.parent_path(), ignored);
  file.emplace(path);
}

CompileResult listPasses(model::OptionsAttr options) {
  CompileResult result;
  for (const std::unique_ptr<Pass> &pass : createPipeline(options))
    result.passes.push_back(pass->getArgument().str());
  return result;
}

} // namespace

CompileResult compile(const CompileRequest &request) {
  checkUsage(request.arguments);
  CompileArguments arguments = withStreamsAsPaths(request.arguments); // and a model on the hub becomes a path
  const CompileObserver &observer = request.observer;
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<model::ModelDialect, plan::PlanDialect>();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) { relay(diagnostic, observer); });
  if (arguments.model.empty() && arguments.printPipeline)
    return listPasses(chooseOptions(context, arguments));

  const std::string name = modelNameOf(arguments);
  std::optional<Explanation> explanation;
  if (!arguments.explain.empty())
    explanation.emplace(arguments);
  const Input input = readInput(context, arguments, observer, rehearse);
  const ModuleOp module = *input.module;
  warnOfIdleFlags(module, arguments);
  if (arguments.printPipeline)
    return listPasses(model::optionsOf(module));
  const OutputGuard guard = checkOutputs(module, arguments);
  Tuning tuning(module, arguments);
  std::string printedDumps;
  const auto runPasses = [&](const DumpSink &dump) {
    tuning.apply();
    runPipeline(module, arguments.stopAfter, [&](int64_t index, StringRef stage, StringRef summary) {
      const std::string file = dumpName(index, stage, arguments);
      if (dump)
        dump(file, printed(module, arguments));
      if (arguments.dumpFolder == kStandardStream) // parted as mlac-opt --split-input-file wants it
        printedDumps += concat(printedDumps.empty() ? "" : "// -----\n", "// ", file, "\n", printed(module, arguments));
      if (explanation)
        explanation->addStage(stage, summary, module);
    });
  };
  if (!arguments.stopAfter.empty()) {
    runPasses(dumpsInto(dumpFolderOf(arguments), guard, nullptr));
    return {.ir = printedDumps.empty() ? printed(module, arguments) : printedDumps};
  }

  std::unique_ptr<Backend> backend;
  std::optional<ArtifactWriter> writer;
  std::optional<CheckpointText> text;
  if (!arguments.output.empty()) {
    for (const std::string &warning : text.emplace(arguments).warnings())
      emitWarning(UnknownLoc::get(&context), warning);
    writer.emplace(arguments.output, input.weights.has_value());
  }
  if (writer || arguments.tune)
    backend = createBackend(model::optionsOf(module), arguments);
  const DumpSink dump = dumpsInto(dumpFolderOf(arguments), guard, writer ? &*writer : nullptr);
  std::optional<OutputFile> reportFile, pageFile;
  openOutput(reportFile, arguments.report);
  openOutput(pageFile, arguments.explain);

  const OwningOpRef<ModuleOp> unsharded = arguments.gpuBytes ? copyForFitting(module) : nullptr;
  if (arguments.tune)
    tuning.tune(*backend, observer, [](ModuleOp trial) {
      const WithoutWarnings quiet(*trial.getContext()); // the model's own compile gives them
      runPipeline(trial, "", nullptr);
    });
  runPasses(dump);
  ExportedPlan exported = exportPlan(module);
  std::optional<Fit> fit;
  if (arguments.gpuBytes)
    fit = fitRanks(*unsharded, *arguments.gpuBytes, arguments.cacheBytes, arguments.ranks.has_value());
  if (explanation && pageFile)
    pageFile->append(explanation->page(name, module, exported, observer));
  Rounder rounder;
  if (const std::optional<std::string> mismatch = text ? text->mismatchWith(exported.plan) : std::nullopt)
    emitWarning(UnknownLoc::get(&context), *mismatch);
  if (text && writer)
    text->addTo(*writer, exported.plan);
  std::vector<KernelUsage> kernels;
  if (writer) {
    observer.poll();
    kernels = addProgram(*writer, module, exported, *backend, dump, observer.progress);
    if (input.weights)
      addWeights(*writer, module, exported.plan, {*input.weights, rounder}, observer.progress);
    observer.poll();
  }
  const Report report = {name,
                         module,
                         exported.plan.withoutDraft(),
                         exported.plan.draft,
                         kernels,
                         rounder.errors(),
                         arguments.cacheBytes,
                         fit,
                         input.whyOffloaded};
  if (reportFile) {
    reportFile->append(report.json());
    reportFile->commit();
  }
  if (pageFile)
    pageFile->commit();
  if (writer) {
    for (const std::string &output : {arguments.report, arguments.explain, arguments.tuningFile})
      writer->expect(output);
    writer->commit();
  }

  for (const KernelUsage &kernel : kernels) {
    if (kernel.spillBytes > 0)
      emitWarning(UnknownLoc::get(&context))
          << "the kernel " << kernel.name << " spills " << kernel.spillBytes << " bytes, and will be slow";
    if (kernel.serialisesWgmma)
      emitWarning(UnknownLoc::get(&context))
          << "the kernel " << kernel.name << " runs one wgmma at a time, and will be slow";
  }
  std::ostringstream summary;
  report.summarise(summary);
  return {.ir = printedDumps,
          .summary = summary.str(),
          .tuning = tuning.summary(),
          .hasArtifact = writer.has_value(),
          .hasWeights = input.weights.has_value()};
}

} // namespace mlac
