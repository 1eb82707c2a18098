#include "driver/tuning/TrialBuilder.h"

#include "driver/ArtifactParts.h"
#include "driver/tuning/ShortModel.h"
#include "driver/tuning/TrialSteps.h"
#include "frontends/checkpoint/DeclaredWeights.h"
#include "passes/lowering/Sites.h"
#include "support/Error.h"

#include <utility>

using namespace mlir;

namespace mlac {
namespace {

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

TrialBuilder::TrialBuilder(ModuleOp model, Backend &backend, FinishPasses finishPasses, Progress progress)
    : shortened(model.clone()), backend(backend), finishPasses(std::move(finishPasses)), progress(std::move(progress)) {
  // The short model fits the GPU, and a host would only blur its kernels' times.
  shortened.get()->setAttr(model::kOptionsName, model::optionsOf(model).withHost(""));
  shortenModel(*shortened);
  clearVariants(*shortened);
  std::string name = std::filesystem::temp_directory_path() / "mlac-tune-XXXXXX";
  if (!mkdtemp(name.data()))
    fail("cannot make the folder ", name, ": ", lastSystemError());
  folder = name;
  writer = std::make_unique<ArtifactWriter>(folder / "trial", /*hasWeights=*/true);
}

TrialBuilder::~TrialBuilder() {
  writer.reset();
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

Trial TrialBuilder::run(size_t number, const Variants &pinned) {
  const OwningOpRef<ModuleOp> module = shortened.get().clone();
  setTrial(*module, static_cast<int64_t>(number));
  setVariants(*module, pinned);
  finishPasses(*module);
  ExportedPlan exported = exportPlan(*module);
  const std::vector<KernelUsage> usage = addProgram(*writer, *module, exported, backend, nullptr, progress);
  if (!std::exchange(hasWeights, true)) {
    const WeightReader weights = drawRandomWeights(*module, /*seed=*/1);
    Rounder rounder;
    addWeights(*writer, *module, exported.plan, {weights, rounder}, progress);
  }

  const LaunchSites sites = sitesOf(*module);
  Trial trial = runTrialSteps(Artifact::firstRankAlone(writer->preview()), sites);
  for (const auto [program, launchSites] : llvm::zip_equal(exported.plan.programs, sites))
    for (const auto [launch, site] : llvm::zip_equal(program.launches, launchSites))
      if (site && usage[launch.kernel].spillBytes > 0 && trial.sites.contains(site->name))
        trial.sites.at(site->name).spills = true;
  return trial;
}

} // namespace mlac
