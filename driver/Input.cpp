#include "driver/Input.h"

#include "driver/Offloading.h"
#include "driver/Options.h"
#include "driver/TextFiles.h"
#include "driver/WithoutWarnings.h"
#include "driver/hub/Hub.h"
#include "frontends/DraftNote.h"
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
constexpr StringLiteral kBytecodeMagic = "ML\xEFR";

/// Either kind may have any name, so the first word decides.
bool startsLikeDump(std::istream &&stream) {
  std::string word;
  while (stream >> std::setw(32) >> word && word.starts_with("//"))
    stream.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  const auto starts = [&](const char *prefix) { return word.starts_with(prefix); };
  return llvm::any_of(std::array{"module", "\"builtin.module\"", "#", kBytecodeMagic.data()}, starts);
}

bool isDump(const Path &path) {
  return fs::is_regular_file(path) &&
         (path.extension() == ".mlir" || path.extension() == ".mlirbc" || startsLikeDump(std::ifstream(path)));
}

bool isOnHub(const std::string &name) {
  std::error_code unreadable;
  return !fs::exists(fs::symlink_status(name, unreadable)) && looksLikeHubName(name);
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

OwningOpRef<ModuleOp> parseDump(MLIRContext &context, const CompileArguments &arguments, StringRef text) {
  if (!text.starts_with(kBytecodeMagic))
    checkNesting(text, arguments.model);
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context, arguments.model);
  if (!module)
    fail(arguments.model, " is not valid IR");
  if (const auto recorded = module.get()->getAttrOfType<model::OptionsAttr>(model::kOptionsName))
    checkAgainstDump(arguments, recorded);
  else
    module.get()->setAttr(model::kOptionsName, chooseOptions(context, arguments));
  return module;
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

void refuseOtherInput(const Path &model) {
  if (!fs::exists(model))
    fail("the model ", model.string(), " does not exist");
  if (model.extension() == ".safetensors")
    fail(model.string(), " holds only weights. Name its folder, which has the config.json too");
  if (model.extension() == ".gguf")
    fail(model.string(), " is a GGUF file, which mlac does not read. Name the model's folder of .safetensors files");
  if (const Path snapshots = model / "snapshots"; fs::is_directory(snapshots) && !fs::exists(model / "config.json"))
    fail(model.string(), " is a model's place in the hub's cache. Name it as owner/name, or name a folder in ",
         snapshots.string());
}

void spareIgnoredTensors(ModuleOp module, const CompileArguments &arguments) {
  for (const std::string &glob : arguments.ignoreTensors)
    spareTensors(module, glob);
}

class Reader {
public:
  Reader(MLIRContext &context, CompileArguments &arguments, const CompileObserver &observer, Rehearsal rehearse)
      : context(context), arguments(arguments), observer(observer), rehearse(rehearse) {}

  Input read() {
    if (isOnHub(arguments.model))
      fetchModel();
    else if (!arguments.revision.empty() && !isOnHub(arguments.weights))
      throw UsageError("--revision is for a model on the hub, and " + arguments.model + " is a path");
    refuseOtherInput(arguments.model);
    if (arguments.model == "/dev/stdin" || fs::is_fifo(arguments.model)) { // it can be read only once
      const std::string text = readFile(arguments.model, kMaxDumpBytes);
      return startsLikeDump(std::istringstream(text)) ? readDump(text)
                                                      : readModel({Config::parse(text, arguments.model), {}});
    }
    if (isDump(arguments.model))
      return readDump(readFile(arguments.model, kMaxDumpBytes));
    chooseOptions(context, arguments); // wrong flags come before a wrong config
    return readModel(ModelFiles(arguments.model));
  }

private:
  Path fetch(HubRequest request) {
    observer.poll();
    request.revision = std::exchange(arguments.revision, ""); // it is the model's, if both are on the hub
    request.progress = observer.progress;
    request.note = [&](const std::string &line) { observer.diagnose(Severity::Note, line); };
    return fetchFromHub(request);
  }

  void fetchModel() {
    chooseOptions(context, arguments); // refuses wrong flags before the download
    HubRequest request;
    request.model = arguments.model;
    request.wantsWeights =
        !arguments.randomSeed && arguments.weights.empty() && !arguments.printPipeline && !arguments.onlyPlans();
    request.checkConfig = [&](const Path &folder) { checkConfig(folder, request.wantsWeights); };
    request.checkBeforeWeights = [&](const Path &folder, bool hasIndex) {
      CompileArguments local = arguments;
      local.model = folder;
      checkBeforeWeights(ModelFiles(folder), folder, hasIndex, local);
    };
    const Path folder = fetch(request);
    arguments.model = request.wantsWeights ? folder : folder / "config.json";
  }

  /// `check` gets the folder before the weights are in it, and arguments that name it.
  void fetchWeights(llvm::function_ref<void(const Path &, bool hasIndex, const CompileArguments &)> check) {
    if (!isOnHub(arguments.weights))
      return;
    if (arguments.printPipeline)
      return arguments.weights.clear();
    HubRequest request;
    request.model = arguments.weights;
    request.checkBeforeWeights = [&](const Path &folder, bool hasIndex) {
      CompileArguments local = arguments;
      local.weights = folder;
      check(folder, hasIndex, local);
    };
    arguments.weights = fetch(request);
  }

  OwningOpRef<ModuleOp> importAhead(const ModelFiles &files, const TensorStore *index) const {
    OwningOpRef<ModuleOp> module = files.importAhead(context, index);
    module.get()->setAttr(model::kOptionsName, chooseOptions(context, arguments));
    checkHasExperts(*module, arguments);
    spareIgnoredTensors(*module, arguments);
    return module;
  }

  // These refuse what a model's small files show to be impossible, before its weights are downloaded.

  void checkConfig(const Path &folder, bool wantsWeights) const {
    const WithoutWarnings quiet(context); // the compile itself gives them
    const OwningOpRef<ModuleOp> module = importAhead(ModelFiles(folder), nullptr);
    if (wantsWeights)
      refuseAdapter(*module, folder, /*hasWeights=*/false);
    if (model::optionsOf(*module).getRanks() == 1)
      return;
    PassManager manager(&context);
    manager.addPass(createShard());
    if (failed(manager.run(*module)))
      fail("the weights were not downloaded");
  }

  void checkBeforeWeights(const ModelFiles &files, const Path &folder, bool hasIndex,
                          const CompileArguments &local) const {
    const WithoutWarnings quiet(context);
    const std::unique_ptr<TensorStore> index = hasIndex ? openIndex(folder) : nullptr;
    const OwningOpRef<ModuleOp> module = importAhead(files, index.get());
    checkAgainstIndex(*module, index.get());
    if (!arguments.output.empty())
      CheckpointText(local).requireWithin(files.vocabulary());
    if (failed(verify(*module)))
      fail(arguments.model, " describes a model that mlac cannot take");
    rehearse(*module, local);
  }

  static void checkAgainstIndex(ModuleOp module, const TensorStore *index) {
    if (!index)
      return;
    refuseMissingTensors(module, *index);
    refuseUnusedTensors(module, *index);
  }

  Input readDump(StringRef text) {
    Input input = {parseDump(context, arguments, text), std::nullopt};
    if (const DraftNote draft = DraftNote::of(*input.module);
        arguments.noDraft && !draft.layer.empty() && draft.whyLeftOut.empty())
      fail("--no-draft conflicts with ", arguments.model, ", which was made without it");
    fetchWeights([&](const Path &folder, bool hasIndex, const CompileArguments &local) {
      const WithoutWarnings quiet(context);
      const OwningOpRef<ModuleOp> copy = input.module->clone();
      spareIgnoredTensors(*copy, arguments);
      checkAgainstIndex(*copy, hasIndex ? openIndex(folder).get() : nullptr);
      rehearse(*copy, local);
    });
    if (!arguments.weights.empty())
      input.weights = openWeightsForDump(arguments.weights);
    return input;
  }

  Input readModel(const ModelFiles &files) {
    fetchWeights([&](const Path &folder, bool hasIndex, const CompileArguments &local) {
      checkBeforeWeights(files, folder, hasIndex, local);
    });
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
    const WeightReader *weights = input.weights ? &*input.weights : nullptr;
    input.module = (arguments.noDraft ? files.withoutDraft() : files).import(context, weights);
    input.module.get()->setAttr(model::kOptionsName, chooseOptions(context, arguments));
    if (failed(verify(*input.module)))
      fail(arguments.model, " describes a model that mlac cannot take");
    input.whyOffloaded = offloadIfNeeded(*input.module, arguments);
    return input;
  }

  MLIRContext &context;
  CompileArguments &arguments;
  const CompileObserver &observer;
  Rehearsal rehearse;
};

} // namespace

std::string modelNameOf(const CompileArguments &arguments) {
  if (isOnHub(arguments.model))
    return arguments.model;
  const Path path = fs::absolute(arguments.model).lexically_normal();
  if (path.filename() == "config.json" || !path.has_filename())
    return path.parent_path().filename();
  std::error_code absent;
  return fs::is_directory(path, absent) ? path.filename() : path.stem();
}

Input readInput(MLIRContext &context, CompileArguments &arguments, const CompileObserver &observer,
                Rehearsal rehearse) {
  Input input = Reader(context, arguments, observer, rehearse).read();
  if (!arguments.weights.empty() && !input.weights)
    fail("--weights ", arguments.weights, " holds no .safetensors file");
  checkHasExperts(*input.module, arguments);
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
