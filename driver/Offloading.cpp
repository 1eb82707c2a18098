#include "driver/Offloading.h"

#include "dialects/plan/Layouts.h"
#include "driver/Fitting.h"
#include "driver/Options.h"
#include "passes/Passes.h"
#include "runtime/devices/cuda/Driver.h"
#include "support/Units.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// For the CUDA context and graphs, of a GPU that is large enough for that to be a small part.
int64_t usableBytesOf(const cuda::Gpu &gpu) { return gpu.totalBytes() - std::min(kGiB, gpu.totalBytes() / 8); }

bool hasExperts(ModuleOp module) {
  return module.walk([](RouteOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

int64_t checkpointBytes(ModuleOp module) {
  int64_t bytes = 0;
  for (WeightOp weight : module.getOps<WeightOp>()) {
    const Tensor type(cast<RankedTensorType>(weight.getType()));
    bytes += type.matrices() * plan::geometryOf(plan::Layout::Strips, type).matrixBytes();
  }
  return bytes;
}

/// With the draft, which the GPU would hold too. Nothing where a pass fails, as the compile itself will then say.
std::optional<int64_t> neededBytes(ModuleOp module, OptionsAttr options) {
  const ScopedDiagnosticHandler quiet(module.getContext(), [](Diagnostic &) {});
  const std::optional<Plan> plan = wholePlanWith(module, options);
  return plan ? std::optional(plan->weightBytes + batchScratchBytes(*plan) + shortCacheBytes(*plan)) : std::nullopt;
}

} // namespace

void checkHasExperts(ModuleOp module, const CompileArguments &arguments) {
  if (optionsOf(module).offloads() && passesRunOn(module).empty() && !hasExperts(module))
    fail("--offload experts needs a model with routed experts, and ", arguments.model, " has none");
}

std::string offloadIfNeeded(ModuleOp module, const CompileArguments &arguments) {
  const OptionsAttr options = optionsOf(module);
  const cuda::Architecture *target = cuda::architectureNamed(options.getArch());
  // --gpu-memory and the page ask about other GPUs than this one.
  if (!target || !arguments.offload.empty() || options.getRanks() > 1 || arguments.gpuBytes || arguments.onlyPlans() ||
      !hasExperts(module))
    return "";
  const std::optional<cuda::Gpu> gpu = cuda::Gpu::first();
  if (!gpu || !target->runsOn(gpu->capability) || gpu->isIntegrated())
    return "";
  const int64_t usable = usableBytesOf(*gpu);
  if (checkpointBytes(module) < usable / 2) // planning takes a while, and adds far less than that
    return "";
  const OptionsAttr offloading = options.withHost(hostArchitecture(arguments));
  const int64_t whole = neededBytes(module, options).value_or(0);
  if (whole <= usable || neededBytes(module, offloading).value_or(whole) > usable)
    return "";
  module->setAttr(kOptionsName, offloading);
  return concat("the whole model needs ", formatBytes(whole), ", and the ", gpu->name, " has ", formatBytes(usable),
                " to use");
}

} // namespace mlac
