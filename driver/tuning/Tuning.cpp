#include "driver/tuning/Tuning.h"

#include "passes/Passes.h"
#include "passes/lowering/Sites.h"
#include "runtime/devices/cuda/Driver.h"
#include "support/Error.h"
#include "support/FileSystem.h"
#include "support/Units.h"

using namespace mlir;

namespace mlac {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = 64 * kMiB;
constexpr std::string_view kNoFile = "none";

void checkGpu(const std::string &arch) {
  cuda::Gpu gpu;
  try {
    gpu = cuda::Gpu::at(0);
  } catch (const Error &error) {
    fail("--tune times kernels on a GPU, and none can be used: ", error.what());
  }
  if (const cuda::Architecture *target = cuda::architectureNamed(arch); !target || !target->runsOn(gpu.capability))
    fail("--tune cannot time kernels for ", arch, " on the ", gpu.name, ", which is sm_", gpu.capability);
}

} // namespace

Tuning::Tuning(ModuleOp module, const CompileArguments &arguments)
    : module(module), file{model::optionsOf(module).getArch().str()} {
  const bool isNamed = !arguments.tuningFile.empty() && arguments.tuningFile != kNoFile;
  const SmallVector<StringRef> passes = passesRunOn(module);
  if (model::optionsOf(module).getTarget() != model::Target::Cuda) {
    if (arguments.tune || isNamed)
      throw UsageError("--tune and --tuning are for --target cuda");
    return;
  }
  if (arguments.tune && llvm::is_contained(passes, "select-kernels"))
    fail("--tune takes a model, or a dump from before select-kernels, and ", arguments.model, " is past that");
  if (isNamed && llvm::is_contained(passes, "lower-to-plan"))
    fail("--tuning conflicts with ", arguments.model, ", whose kernels have their tiles already");

  // A dump compiles on as it began, whatever this machine has learnt since.
  if (isNamed)
    path = arguments.tuningFile;
  else if (arguments.tuningFile.empty() && (passes.empty() || arguments.tune) && !userCacheFolder().empty())
    path = userCacheFolder() / concat("tuning-", file.arch, ".json");
  if (arguments.tune && path.empty())
    throw UsageError("--tune needs a file for its results. Name one with --tuning");
  if (arguments.tune)
    checkGpu(file.arch);
  if (std::error_code ignored; (isNamed && !arguments.tune) || fs::exists(path, ignored))
    read();
}

void Tuning::read() {
  try {
    TuningFile stored = TuningFile::parse(readFile(path, kMaxFileBytes), path.string());
    if (stored.arch != file.arch)
      fail(path.string(), " has a tuning for ", stored.arch, ", and this compile is for ", file.arch);
    file = std::move(stored);
  } catch (const Error &error) {
    fail(error.what(), ". To compile without it, add --tuning ", kNoFile);
  }
  line = path.string();
}

void Tuning::tune(Backend &backend, const CompileObserver &observer, const FinishPasses &finishPasses) {
  std::error_code ignored; // opening the file then says what is wrong
  fs::create_directories(path.parent_path(), ignored);
  OutputFile output(path);

  observer.poll();
  TrialBuilder builder(module, backend, finishPasses, [&](auto...) { observer.poll(); });
  const model::OptionsAttr options = model::optionsOf(module);
  const bool roundsTo8Bits =
      options.getActivations() == model::Activations::Fp8 || options.getCacheType() == model::CacheType::Fp8;
  SearchResult result =
      searchVariants([&](size_t number, const Variants &pinned) { return builder.run(number, pinned); },
                     [&](size_t done, size_t total) {
                       observer.progress("Tuning kernels", static_cast<int64_t>(done), static_cast<int64_t>(total));
                     },
                     roundsTo8Bits ? kMaxRowErrorIn8Bits : kMaxRowError);
  for (const auto &[site, variant] : result.wrong)
    emitWarning(UnknownLoc::get(module.getContext()))
        << "the variant \"" << variant << "\" of \"" << site << "\" gives wrong results, and is not used";

  if (fs::exists(path, ignored)) // another compile may have added to it meanwhile
    read();
  const std::string card = cuda::Gpu::at(0).name;
  for (auto &[site, entry] : result.sites) {
    entry.card = card;
    file.sites[site] = entry;
  }
  output.append(file.serialise());
  output.commit();
  line = concat(path.string(), ": ", result.sites.size(), " kernels timed on the ", card, ", and ", result.changed,
                " have a faster variant than their shapes suggest");
}

/// The user's file overrules what a dump has, and that the shipped tuning.
void Tuning::apply() {
  Variants wanted = file.variants();
  for (const auto &[site, variant] : shippedVariants(file.arch))
    if (tunedVariant(module, site).empty())
      wanted.try_emplace(site, variant);
  setVariants(module, wanted);
}

} // namespace mlac
