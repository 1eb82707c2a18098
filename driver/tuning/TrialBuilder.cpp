#include "driver/tuning/TrialBuilder.h"

#include "codegen/weights/WeightFile.h"
#include "driver/ProgressBar.h"
#include "driver/tuning/ShortModel.h"
#include "driver/tuning/TrialSteps.h"
#include "frontends/checkpoint/DeclaredWeights.h"
#include "passes/lowering/Sites.h"
#include "support/Checksum.h"
#include "support/Error.h"

using namespace mlir;

namespace mlac {
namespace {

constexpr const char *kPlanName = "plan-0.json";

/// In the order of the exported plan, where launches that share a grid are one.
LaunchSites sitesOf(ModuleOp lowered) {
  LaunchSites sites;
  for (plan::ProgramOp program : lowered.getOps<plan::ProgramOp>()) {
    auto &own = sites.emplace_back();
    program.walk([&](Operation *op) {
      auto launch = dyn_cast<plan::LaunchOp>(op);
      const bool joinsLast = isa<plan::TogetherOp>(op->getParentOp()) && op->getPrevNode();
      if ((launch && !joinsLast) || isa<plan::AllReduceOp, plan::AllGatherOp>(op))
        own.emplace_back();
      if (launch && !own.back())
        own.back() = siteOf(launch);
    });
  }
  return sites;
}

} // namespace

TrialBuilder::TrialBuilder(ModuleOp model, Backend &backend, FinishPasses finishPasses)
    : shortened(model.clone()), backend(backend), finishPasses(std::move(finishPasses)) {
  shortenModel(*shortened);
  clearVariants(*shortened);
  std::string name = std::filesystem::temp_directory_path() / "mlac-tune-XXXXXX";
  if (!mkdtemp(name.data()))
    fail("cannot make the folder ", name, ": ", lastSystemError());
  folder = name;
  manifest.target = "cuda";
  manifest.arch = model::optionsOf(model).getArch();
  for (const int64_t rank : llvm::seq<int64_t>(model::optionsOf(model).getRanks()))
    manifest.ranks.push_back({kPlanName, concat("weights-", rank, ".bin")});
}

TrialBuilder::~TrialBuilder() {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

void TrialBuilder::add(const std::string &name, std::string_view bytes) {
  std::filesystem::create_directories((folder / name).parent_path());
  writeFile(folder / name, bytes);
  manifest.files[name] = {std::ssize(bytes), checksumOf(bytes)};
}

void TrialBuilder::packWeights(ModuleOp lowered, int64_t bytes) {
  const WeightReader weights = drawRandomWeights(lowered, /*seed=*/1);
  Rounder rounder;
  // Only the first rank runs, but the packer writes all shards at once.
  std::vector<std::unique_ptr<File>> owners;
  std::vector<const File *> files;
  for (const Manifest::Rank &rank : manifest.ranks) {
    // NOLINTNEXTLINE(modernize-make-unique): a File cannot be moved
    files.push_back(owners.emplace_back(new File(File::create(folder / rank.weights.value_or("")))).get());
    files.back()->reserve(bytes);
  }
  writeWeights(lowered, {weights, rounder}, files, [](auto...) { ProgressBar::stopIfInterrupted(); });
  manifest.files[files.front()->path().filename()] = {bytes, checksumOf(*files.front())};
}

Trial TrialBuilder::run(size_t number, const Variants &pinned) {
  const OwningOpRef<ModuleOp> module = shortened.get().clone();
  setTrial(*module, static_cast<int64_t>(number));
  setVariants(*module, pinned);
  finishPasses(*module);
  ExportedPlan exported = exportPlan(*module);
  const GeneratedCode code =
      backend.generate(exported, manifest, nullptr, [](auto...) { ProgressBar::stopIfInterrupted(); });
  for (const auto &[name, bytes] : code.files)
    add(name, bytes);
  if (!manifest.files.contains(kPlanName))
    packWeights(*module, exported.plan.weightBytes);
  add(kPlanName, exported.plan.serialise());
  writeFile(folder / kManifestName, manifest.serialise());

  const LaunchSites sites = sitesOf(*module);
  Trial trial = runTrialSteps(Artifact::firstRankAlone(folder), sites);
  for (const auto [program, launchSites] : llvm::zip_equal(exported.plan.programs, sites))
    for (const auto [launch, site] : llvm::zip_equal(program.launches, launchSites))
      if (site && code.usage[launch.kernel].spillBytes > 0 && trial.sites.contains(site->name))
        trial.sites.at(site->name).spills = true;
  return trial;
}

} // namespace mlac
