#include "driver/Input.h"

#include "driver/Options.h"
#include "driver/TextFiles.h"
#include "driver/WithoutWarnings.h"
#include "driver/hub/Hub.h"
#include "frontends/Frontend.h"
#include "frontends/checkpoint/DeclaredWeights.h"
#include "frontends/checkpoint/UnusedTensors.h"
#include "passes/Passes.h"
#include "support/Units.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace mlac {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxDumpBytes = 256 * kMiB;
constexpr int kMaxDumpDepth = 128;

/// Either kind may have any name, so the first word decides.
bool isDump(const Path &path) {
  if (!fs::is_regular_file(path))
    return false;
  std::ifstream stream(path);
  std::string word;
  while (stream >> std::setw(32) >> word && word.starts_with("//"))
    stream.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  const auto starts = [&](const char *prefix) { return word.starts_with(prefix); };
  return path.extension() == ".mlir" || llvm::any_of(std::array{"module", "\"builtin.module\"", "#"}, starts);
}

/// MLIR's parser recurses, and would overflow the stack.
void checkNesting(StringRef text, const std::string &name) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (StringRef("([{<").contains(text[i]))
      ++depth;
    else if (StringRef(")]}>").contains(text[i]) && !text.take_front(i + 1).ends_with("->"))
      depth = std::max(depth - 1, 0);
    if (depth > kMaxDumpDepth)
      fail(name, " nests deeper than the limit of ", kMaxDumpDepth, " levels");
  }
}

Input readDump(MLIRContext &context, const CompileArguments &arguments) {
  const std::string text = readFile(arguments.model, kMaxDumpBytes);
  checkNesting(text, arguments.model);
  Input input = {parseSourceString<ModuleOp>(text, &context, arguments.model), std::nullopt};
  if (!input.module)
    fail(arguments.model, " is not valid IR");
  if (const auto recorded = input.module.get()->getAttrOfType<model::OptionsAttr>(model::kOptionsName))
    checkAgainstDump(arguments, recorded);
  else
    input.module.get()->setAttr(model::kOptionsName, chooseOptions(context, arguments));
  if (!arguments.weights.empty())
    input.weights = openWeightsForDump(arguments.weights);
  return input;
}

/// Downloaders leave these beside the files that they are still writing, or in their place.
void refuseUnfinishedDownload(const Path &folder, bool hasWeights) {
  for (const Path &place : {folder, folder / ".cache/huggingface/download"}) {
    std::error_code absent;
    for (const auto &entry : fs::directory_iterator(place, absent)) {
      const std::string name = entry.path().filename();
      const auto ends = [&](const char *suffix) { return name.ends_with(suffix); };
      // aria2 makes a file at its full size first, so only its control file shows that the weights are not whole.
      if (ends(".safetensors.aria2") ||
          (!hasWeights && llvm::any_of(std::array{".incomplete", ".crdownload", ".part", ".download"}, ends)))
        fail(entry.path().string(), " shows that the download of the weights has not ended. Finish it");
    }
  }
}

/// A folder that was meant to hold weights is not taken for a lone config.
void refuseOtherWeights(const Path &folder) {
  for (const auto &entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const auto ends = [&](const char *suffix) { return name.ends_with(suffix); };
    if (llvm::any_of(std::array{".index.json", ".bin", ".pt", ".pth", ".gguf"}, ends))
      fail(folder.string(), " has ", name,
           " but no .safetensors file, and mlac reads only those. Download them, or name the config file to compile "
           "without weights");
  }
}

void spareIgnoredTensors(ModuleOp module, const CompileArguments &arguments) {
  for (const std::string &glob : arguments.ignoreTensors)
    spareTensors(module, glob);
}

/// Refuses what a model's small files show to be impossible, before its weights are downloaded.
class EarlyChecks {
public:
  EarlyChecks(MLIRContext &context, const CompileArguments &arguments)
      : context(context), arguments(arguments), options(chooseOptions(context, arguments)) {}

  void checkConfig(const Path &folder, bool wantsWeights) const {
    const WithoutWarnings quiet(context); // the compile itself gives them
    const OwningOpRef<ModuleOp> module = import(ModelFiles(folder), nullptr);
    if (wantsWeights)
      refuseAdapter(*module, folder, /*hasWeights=*/false);
    if (options.getRanks() == 1)
      return;
    PassManager manager(&context);
    manager.addPass(createShard());
    if (failed(manager.run(*module)))
      fail("the weights were not downloaded");
  }

  void checkBeforeWeights(const Path &folder, bool hasIndex, Rehearsal rehearse) const {
    const WithoutWarnings quiet(context);
    const ModelFiles files(folder);
    const std::unique_ptr<TensorStore> index = hasIndex ? openIndex(folder) : nullptr;
    const OwningOpRef<ModuleOp> module = import(files, index.get());
    if (index) {
      refuseMissingTensors(*module, *index);
      refuseUnusedTensors(*module, *index);
    }
    CompileArguments local = arguments;
    local.model = folder;
    if (!arguments.output.empty())
      CheckpointText(local).requireWithin(files.vocabulary());
    if (failed(verify(*module)))
      fail(arguments.model, " describes a model that mlac cannot take");
    rehearse(*module, local);
  }

private:
  OwningOpRef<ModuleOp> import(const ModelFiles &files, const TensorStore *index) const {
    OwningOpRef<ModuleOp> module = files.importAhead(context, index);
    module.get()->setAttr(model::kOptionsName, options);
    spareIgnoredTensors(*module, arguments);
    return module;
  }

  MLIRContext &context;
  const CompileArguments &arguments;
  model::OptionsAttr options;
};

Input readModel(MLIRContext &context, const CompileArguments &arguments) {
  const model::OptionsAttr options = chooseOptions(context, arguments);
  const ModelFiles files(arguments.model);
  Input input;
  if (!arguments.weights.empty()) {
    input.weights = files.openWeights(arguments.weights);
  } else if (fs::is_directory(arguments.model)) {
    input.weights = files.openWeights(arguments.model);
    if (!arguments.randomSeed)
      refuseUnfinishedDownload(arguments.model, input.weights.has_value());
    if (!input.weights && !arguments.randomSeed) {
      refuseOtherWeights(arguments.model);
      emitWarning(UnknownLoc::get(&context),
                  arguments.model + " holds no .safetensors file, so this compiles its config alone");
    }
  }
  if (input.weights && arguments.randomSeed)
    fail(arguments.model, " has weights of its own. For --random-weights, name its config.json");
  input.module = files.import(context, input.weights ? &*input.weights : nullptr);
  input.module.get()->setAttr(model::kOptionsName, options);
  if (failed(verify(*input.module)))
    fail(arguments.model, " describes a model that mlac cannot take");
  return input;
}

} // namespace

void fetchModel(MLIRContext &context, CompileArguments &arguments, const CompileObserver &observer,
                Rehearsal rehearse) {
  std::error_code unreadable;
  if (fs::exists(fs::symlink_status(arguments.model, unreadable)) || !looksLikeHubName(arguments.model)) {
    if (!arguments.revision.empty())
      throw UsageError("--revision is for a model on the hub, and " + arguments.model + " is a path");
    return;
  }
  const EarlyChecks checks(context, arguments); // refuses wrong flags before the download
  const bool wantsWeights = !arguments.randomSeed && arguments.weights.empty() && !arguments.printPipeline;
  observer.poll();
  const HubRequest request = {
      .model = arguments.model,
      .revision = arguments.revision,
      .wantsWeights = wantsWeights,
      .checkConfig = [&](const Path &folder) { checks.checkConfig(folder, wantsWeights); },
      .checkBeforeWeights = [&](const Path &folder,
                                bool hasIndex) { checks.checkBeforeWeights(folder, hasIndex, rehearse); },
      .progress = observer.progress,
      .note = [&](const std::string &line) { observer.diagnose(Severity::Note, line); }};
  const Path folder = fetchFromHub(request);
  arguments.model = request.wantsWeights ? folder : folder / "config.json";
}

Input readInput(MLIRContext &context, const CompileArguments &arguments) {
  if (!fs::exists(arguments.model))
    fail("the model ", arguments.model, " does not exist");
  if (Path(arguments.model).extension() == ".safetensors")
    fail(arguments.model, " holds only weights. Name its folder, which has the config.json too");
  if (Path(arguments.model).extension() == ".gguf")
    fail(arguments.model, " is a GGUF file, which mlac does not read. Name the model's folder of .safetensors files");
  if (const Path snapshots = Path(arguments.model) / "snapshots";
      fs::is_directory(snapshots) && !fs::exists(Path(arguments.model) / "config.json"))
    fail(arguments.model, " is a model's place in the hub's cache. Name it as owner/name, or name a folder in ",
         snapshots.string());
  Input input = isDump(arguments.model) ? readDump(context, arguments) : readModel(context, arguments);
  if (!arguments.weights.empty() && !input.weights)
    fail("--weights ", arguments.weights, " holds no .safetensors file");
  spareIgnoredTensors(*input.module, arguments);
  if (const Path folder = arguments.weights.empty() ? arguments.model : arguments.weights;
      fs::is_directory(folder) && !arguments.randomSeed)
    refuseAdapter(*input.module, folder, input.weights.has_value());
  if (input.weights) {
    checkDeclaredWeights(*input.module, *input.weights);
    refuseUnusedTensors(*input.module, input.weights->tensors());
  }
  if (arguments.randomSeed)
    input.weights = drawRandomWeights(*input.module, *arguments.randomSeed);
  return input;
}

} // namespace mlac
