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
#include "driver/tuning/Tuning.h"
#include "passes/Passes.h"
#include "runtime/artifact/OutputGuard.h"
#include "support/FileSystem.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <sstream>

using namespace mlir;

namespace mlac {
namespace {

constexpr StringLiteral kFrontend = "frontend";

void relay(const Diagnostic &diagnostic, const CompileObserver &observer) {
  std::string message = diagnostic.str();
  if (const auto place = dyn_cast<FileLineColLoc>(diagnostic.getLocation()))
    message = concat(place.getFilename().str(), ":", place.getLine(), ":", place.getColumn(), ": ", message);
  observer.diagnose(diagnostic.getSeverity() == DiagnosticSeverity::Error ? Severity::Error : Severity::Warning,
                    message);
}

std::string printed(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, OpPrintingFlags().assumeVerified().useLocalScope());
  return text + "\n";
}

SmallVector<StringRef> stagesOf(model::OptionsAttr options) {
  SmallVector<StringRef> stages = {kFrontend};
  for (const std::unique_ptr<Pass> &pass : createPipeline(options))
    stages.push_back(pass->getArgument());
  return stages;
}

std::string dumpName(int64_t index, StringRef stage) { return llvm::formatv("{0,0+2}-{1}.mlir", index, stage); }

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
  }
  if (!arguments.dumpFolder.empty())
    for (const auto [index, stage] : llvm::enumerate(stagesOf(model::optionsOf(module)))) {
      guard.check("--dump-ir", Path(arguments.dumpFolder) / dumpName(static_cast<int64_t>(index), stage));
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

/// Runs the passes that the module has not had yet, up to `lastStage` or else to the end.
void runPipeline(ModuleOp module, StringRef lastStage, const DumpSink &dump) {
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
    if (stage != resumed) {
      PassManager manager(module.getContext());
      manager.addPass(std::move(passes[index - 1]));
      if (failed(manager.run(module)))
        fail("the pass ", stage->str(), " failed");
    }
    if (dump)
      dump(dumpName(index, *stage), printed(module));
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
}

CompileResult listPasses(model::OptionsAttr options) {
  CompileResult result;
  for (const std::unique_ptr<Pass> &pass : createPipeline(options))
    result.passes.push_back(pass->getArgument().str());
  return result;
}

} // namespace

CompileResult compile(const CompileRequest &request) {
  CompileArguments arguments = request.arguments; // a model on the hub becomes a path
  const CompileObserver &observer = request.observer;
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<model::ModelDialect, plan::PlanDialect>();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) { relay(diagnostic, observer); });
  if (arguments.model.empty() && arguments.printPipeline)
    return listPasses(chooseOptions(context, arguments));

  fetchModel(context, arguments, observer, rehearse);
  const Input input = readInput(context, arguments);
  const ModuleOp module = *input.module;
  warnOfIdleFlags(module, arguments);
  if (arguments.printPipeline)
    return listPasses(model::optionsOf(module));
  const OutputGuard guard = checkOutputs(module, arguments);
  Tuning tuning(module, arguments);
  if (!arguments.stopAfter.empty()) {
    tuning.apply();
    runPipeline(module, arguments.stopAfter, dumpsInto(arguments.dumpFolder, guard, nullptr));
    return {.ir = printed(module)};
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
  const DumpSink dump = dumpsInto(arguments.dumpFolder, guard, writer ? &*writer : nullptr);
  std::optional<OutputFile> reportFile;
  if (!arguments.report.empty()) {
    std::error_code ignored; // opening the file then says what is wrong
    std::filesystem::create_directories(Path(arguments.report).parent_path(), ignored);
    reportFile.emplace(arguments.report);
  }

  const OwningOpRef<ModuleOp> unsharded = arguments.gpuBytes ? copyForFitting(module) : nullptr;
  if (arguments.tune)
    tuning.tune(*backend, observer, [](ModuleOp trial) {
      const WithoutWarnings quiet(*trial.getContext()); // the model's own compile gives them
      runPipeline(trial, "", nullptr);
    });
  tuning.apply();
  runPipeline(module, "", dump);
  ExportedPlan exported = exportPlan(module);
  std::optional<Fit> fit;
  if (arguments.gpuBytes)
    fit = fitRanks(*unsharded, *arguments.gpuBytes, arguments.cacheBytes, arguments.ranks.has_value());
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
  const Report report = {module, exported.plan, kernels, rounder.errors(), arguments.cacheBytes, fit};
  if (reportFile) {
    reportFile->append(report.json());
    reportFile->commit();
  }
  if (writer) {
    for (const std::string &output : {arguments.report, arguments.tuningFile})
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
  return {.summary = summary.str(),
          .tuning = tuning.summary(),
          .hasArtifact = writer.has_value(),
          .hasWeights = input.weights.has_value()};
}

} // namespace mlac
