#include "driver/ArtifactParts.h"

#include "codegen/cpu/CpuBackend.h"
#include "codegen/weights/WeightFile.h"
#include "frontends/DraftNote.h"
#include "support/Error.h"

namespace mlac {
namespace {

/// To a backend, the host's kernels are a plan of their own.
void addHostKernels(ArtifactWriter &writer, llvm::StringRef arch, ExportedPlan &exported, const DumpSink &dump,
                    const Progress &progress) {
  ExportedPlan host = {{}, exported.hostEntryPoints};
  host.plan.kernels = exported.plan.offload.kernels;
  if (host.entryPoints.empty())
    fail("the module offloads experts, and no launch starts the host");
  for (const auto &[name, bytes] : createCpuBackend(arch)->generate(host, writer.manifest(), dump, progress).files)
    writer.add(name, bytes);
  exported.plan.offload.kernels = host.plan.kernels;
}

} // namespace

std::vector<KernelUsage> addProgram(ArtifactWriter &writer, mlir::ModuleOp lowered, ExportedPlan &exported,
                                    Backend &backend, const DumpSink &dump, const Progress &progress) {
  const model::OptionsAttr options = model::optionsOf(lowered);
  Manifest &manifest = writer.manifest();
  manifest.target = stringifyTarget(options.getTarget());
  manifest.arch = options.getArch();

  const GeneratedCode code = backend.generate(exported, manifest, dump, progress);
  for (const auto &[name, bytes] : code.files)
    writer.add(name, bytes);
  if (exported.plan.offloads())
    addHostKernels(writer, options.offloads() ? options.getHostArch().getValue() : "native", exported, dump, progress);
  // The ranks' shapes are equal, and so one plan serves them all.
  manifest.ranks.resize(options.getRanks(), {"plan-0.json", std::nullopt});
  writer.add(manifest.ranks.front().plan, exported.plan.serialise());
  return code.usage;
}

void addWeights(ArtifactWriter &writer, mlir::ModuleOp lowered, const Plan &plan, const WeightSource &source,
                const Progress &progress) {
  std::vector<std::string> names;
  names.reserve(writer.manifest().ranks.size());
  for (Manifest::Rank &rank : writer.manifest().ranks)
    names.push_back(rank.weights.emplace(concat("weights-", names.size(), ".bin")));
  try {
    const auto packing = [&](bool ofHost) {
      return
          [&, ofHost](std::span<const File *const> files) { writeWeights(lowered, ofHost, source, files, progress); };
    };
    writer.add(names, plan.weightBytes, packing(/*ofHost=*/false));
    if (plan.offloads())
      writer.add({std::string(kHostWeightsName)}, plan.offload.weightBytes, packing(/*ofHost=*/true));
  } catch (const Error &error) {
    if (const std::string layer = DraftNote::of(lowered).layer;
        !layer.empty() && llvm::StringRef(error.what()).contains(layer + "."))
      fail(error.what(), ". It is a part of the draft layer, which --no-draft leaves out");
    throw;
  }
}

} // namespace mlac
