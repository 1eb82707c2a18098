#include "driver/Fitting.h"

#include "codegen/PlanExport.h"
#include "driver/WithoutWarnings.h"
#include "passes/Passes.h"
#include "runtime/engine/EngineSizes.h"
#include "support/Error.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace mlac {
namespace {

constexpr int kStepTokens = 128, kCacheTokens = 4096;

} // namespace

std::optional<Plan> wholePlanWith(ModuleOp unsharded, model::OptionsAttr options) {
  const OwningOpRef<ModuleOp> module = unsharded.clone();
  module.get()->setAttr(model::kOptionsName, options);
  const WithoutWarnings quiet(*unsharded.getContext());
  PassManager manager(unsharded.getContext());
  manager.enableVerifier(false);
  for (std::unique_ptr<Pass> &pass : createPipeline(options))
    manager.addPass(std::move(pass));
  if (failed(manager.run(*module)))
    return std::nullopt;
  return exportPlan(*module).plan;
}

std::optional<Plan> planWith(ModuleOp unsharded, model::OptionsAttr options) {
  const std::optional<Plan> plan = wholePlanWith(unsharded, options);
  return plan ? std::optional(plan->withoutDraft()) : std::nullopt;
}

int64_t shortCacheBytes(const Plan &plan) { return plan.cacheBytesFor(std::min(kCacheTokens, plan.maxContext)); }

int64_t batchScratchBytes(const Plan &plan) { return EngineSizes{.stepTokens = kStepTokens}.workingBytes(plan); }

OwningOpRef<ModuleOp> copyForFitting(ModuleOp module) {
  if (const SmallVector<StringRef> done = passesRunOn(module); !done.empty())
    fail("--gpu-memory needs the model as the frontend leaves it, and this dump is past ", done.back().str());
  return module.clone();
}

Fit fitRanks(ModuleOp unsharded, int64_t gpuBytes, std::optional<int64_t> cacheBytes, bool hasChosenRanks) {
  const auto tryRanks = [&](int64_t ranks) -> Footprint {
    const std::optional<Plan> planned = planWith(unsharded, model::optionsOf(unsharded).withRanks(ranks));
    if (!planned)
      fail("--gpu-memory cannot plan the model for ", ranks, " ranks");
    const Plan &plan = *planned;
    const int64_t modelBytes = plan.weightBytes + batchScratchBytes(plan);
    return {ranks, modelBytes + cacheBytes.value_or(shortCacheBytes(plan)),
            plan.cacheTokensIn(std::max<int64_t>(gpuBytes - modelBytes, 0))};
  };
  Fit fit = {gpuBytes, tryRanks(model::optionsOf(unsharded).offloads() ? 1 : mostRanksFor(unsharded)), std::nullopt};
  // More ranks never make the largest share larger, so this bisects.
  for (int64_t tooFew = 0; fit.holds(fit.fewest) && fit.fewest.ranks - tooFew > 1;) {
    const Footprint middle = tryRanks((tooFew + fit.fewest.ranks) / 2);
    if (fit.holds(middle))
      fit.fewest = middle;
    else
      tooFew = middle.ranks;
  }
  if (const int64_t ranks = model::optionsOf(unsharded).getRanks(); hasChosenRanks || ranks > 1)
    fit.chosen = ranks == fit.fewest.ranks ? fit.fewest : tryRanks(ranks);
  return fit;
}

} // namespace mlac
