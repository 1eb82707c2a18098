#include "driver/Options.h"

#include "runtime/devices/cuda/Driver.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// A flag that only one target has chooses that target.
Target chooseTarget(const CompileArguments &arguments) {
  if (const std::optional<Target> target = symbolizeTarget(arguments.target))
    return *target;
  if (!arguments.arch.empty())
    return arguments.arch.starts_with("sm_") ? Target::Cuda : Target::Cpu;
  const bool asksAboutGpus =
      arguments.gpuBytes || arguments.onlyPlans() || arguments.offload == "experts" || arguments.activations == "fp8";
  return arguments.precision != "exact" && (asksAboutGpus || cuda::Gpu::first()) ? Target::Cuda : Target::Cpu;
}

StringRef defaultArchitecture(Target target) {
  const std::optional<cuda::Gpu> gpu = target == Target::Cuda ? cuda::Gpu::first() : std::nullopt;
  if (!gpu)
    return architecturesOf(target).front();
  gpu->checkSupported();
  return cuda::architectureFor(gpu->capability).name;
}

ArrayAttr globsOf(MLIRContext &context, const CompileArguments &arguments) {
  return arguments.forceFallback.empty()
             ? nullptr
             : Builder(&context).getStrArrayAttr(llvm::to_vector_of<StringRef>(arguments.forceFallback));
}

StringRef givenArchitecture(const CompileArguments &arguments) {
  return arguments.arch == "sm_90a" ? "sm_90" : StringRef(arguments.arch);
}

void checkOffloading(const CompileArguments &arguments, Target target) {
  if (!llvm::is_contained(architecturesOf(Target::Cpu), hostArchitecture(arguments)))
    throw UsageError(concat("--host-arch ", arguments.hostArch, " is not supported. A host is one of ",
                            llvm::join(architecturesOf(Target::Cpu), ", ")));
  if (target != Target::Cuda && !arguments.hostArch.empty())
    throw UsageError("--host-arch is for --target cuda. The CPU target takes --arch");
  if (arguments.offload != "experts")
    return;
  if (target != Target::Cuda)
    throw UsageError(arguments.precision == "exact"
                         ? "--offload experts is for --target cuda, which has no --precision exact"
                         : "--offload experts is for --target cuda");
  if (arguments.ranks.value_or(1) > 1)
    fail("--offload experts does not go with --tp ", arguments.ranks.value_or(1), ": a host serves one GPU");
}

} // namespace

StringRef hostArchitecture(const CompileArguments &arguments) {
  return arguments.hostArch.empty() ? "native" : StringRef(arguments.hostArch);
}

OptionsAttr chooseOptions(MLIRContext &context, const CompileArguments &arguments) {
  const Target target = chooseTarget(arguments);
  const Precision precision = symbolizePrecision(arguments.precision).value_or(Precision::Fast);
  if (target == Target::Cuda && precision == Precision::Exact)
    throw UsageError("--precision exact is for --target cpu");
  const StringRef arch = arguments.arch.empty() ? defaultArchitecture(target) : givenArchitecture(arguments);
  if (!llvm::is_contained(architecturesOf(target), arch))
    throw UsageError(concat("--arch ", arguments.arch, " is not supported. The ", stringifyTarget(target).str(),
                            " target has ", llvm::join(architecturesOf(target), ", ")));
  checkOffloading(arguments, target);
  const Activations activations = symbolizeActivations(arguments.activations).value_or(Activations::Bf16);
  if (activations == Activations::Fp8 && (target != Target::Cuda || !cuda::architectureNamed(arch)->hasWgmma))
    throw UsageError(concat("--activations fp8 is for --arch sm_90 (H100 and H200), and this compile is for ",
                            target == Target::Cuda ? arch.str() : "--target cpu"));
  return OptionsAttr::get(
      &context, target, arch, precision, symbolizeMarlinRule(arguments.marlinRule).value_or(MarlinRule::Strict),
      !arguments.noAbsorb, globsOf(context, arguments), !arguments.quantise.empty(), arguments.ranks.value_or(1),
      symbolizeCacheType(arguments.cacheType).value_or(CacheType::Bf16),
      arguments.offload == "experts" ? StringAttr::get(&context, hostArchitecture(arguments)) : nullptr, activations);
}

void checkAgainstDump(const CompileArguments &arguments, OptionsAttr recorded) {
  const auto check = [&](StringRef flag, StringRef given, StringRef inDump) {
    if (!given.empty() && given != inDump)
      fail(flag.str(), " ", given.str(), " conflicts with ", arguments.model, ", which was made with ", flag.str(), " ",
           inDump.str());
  };
  check("--target", arguments.target, stringifyTarget(recorded.getTarget()));
  check("--arch", givenArchitecture(arguments), recorded.getArch());
  check("--precision", arguments.precision, stringifyPrecision(recorded.getPrecision()));
  check("--marlin-rule", arguments.marlinRule, stringifyMarlinRule(recorded.getMarlinRule()));
  check("--activations", arguments.activations, stringifyActivations(recorded.getActivations()));
  check("--cache-type", arguments.cacheType, stringifyCacheType(recorded.getCacheType()));
  check("--offload", arguments.offload, recorded.offloads() ? "experts" : "none");
  if (recorded.offloads())
    check("--host-arch", arguments.hostArch, recorded.getHostArch().getValue());
  check("--tp", arguments.ranks ? concat(*arguments.ranks) : "", concat(recorded.getRanks()));
  if (arguments.gpuBytes && recorded.getTarget() == Target::Cpu && chooseTarget(arguments) == Target::Cuda)
    fail("--gpu-memory conflicts with ", arguments.model,
         ", which was made with --target cpu. Make the dump with --target cuda");
  if (arguments.noAbsorb && recorded.getAbsorb())
    fail("--no-absorb conflicts with ", arguments.model, ", which was made without it");
  if (!arguments.quantise.empty() && !recorded.getQuantise())
    fail("--quantize conflicts with ", arguments.model, ", which was made without it");
  if (const ArrayAttr globs = globsOf(*recorded.getContext(), arguments); globs && globs != recorded.getForceFallback())
    fail("--force-fallback conflicts with ", arguments.model, ", which was made with other globs or none");
}

} // namespace mlac
