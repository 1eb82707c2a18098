#include "abi/Step.h"
#include "runtime/artifact/Artifact.h"
#include "support/Checksum.h"
#include "test/fuzz/Target.h"
#include "test/unit/TemporaryFolder.h"

#include <algorithm>

namespace mlac::fuzz {
namespace {

constexpr std::string_view kWeights = "some weights";

std::string samplePlan() {
  const Launch launch = {
      .kernel = 1,
      .blocks = {Formula("tokens 4 ceildiv 12 * processors min"), Formula("outputs 3 mod 1 +")},
      .pointers = {{Space::Weights, 8}, {Space::Scratch, 64}, {Space::Cache, 2, 28, 1}, {Space::Logits}},
      .label = "mlp.down_proj",
      .weightBytes = 4,
      .selections = {{2, 6, std::nullopt}, {2, 0, Address{Space::Scratch, 16}}},
      .loopLength = 1,
      .loopPages = 32};
  const Plan plan = {.vocabulary = 100,
                     .maxContext = 2048,
                     .endTokens = {2},
                     .weightBytes = kWeights.size(),
                     .cacheGroups = {{64}, {32, 4, 128}},
                     .kernels = {{"norm", 128, 0, 0}, {"matmul", 256, 49152, 64}},
                     .programs = {{"token", 1, 1024, 4096, {launch}}, {"prompt", 512, std::nullopt, 8192, {}}}};
  return plan.serialise();
}

std::string sampleManifest(const std::string &target) {
  const auto entryOf = [](std::string_view bytes) { return Manifest::Entry{std::ssize(bytes), checksumOf(bytes)}; };
  Manifest manifest;
  manifest.target = target;
  manifest.arch = target == "cpu" ? "avx2" : "sm_80";
  manifest.machine = "x86_64";
  manifest.cpuFeatures = {"avx2"};
  manifest.ranks = {{"plan.json", "weights.bin"}};
  manifest.files = {{"plan.json", entryOf(samplePlan())}, {"weights.bin", entryOf(kWeights)}};
  return manifest.serialise();
}

void exercisePlan(std::string_view input) {
  const Plan plan = Plan::parse(input, "plan.json", kArtifactVersion);
  const std::string written = plan.serialise();
  require(Plan::parse(written, "plan.json", kArtifactVersion).serialise() == written,
          "a plan survives being written and read");

  Step step = {};
  step.tokens = 512;
  step.sequences = step.outputs = step.processors = 3;
  for (const Program &program : plan.programs)
    for (const Launch &launch : program.launches) {
      require(static_cast<size_t>(launch.kernel) < plan.kernels.size(), "a launch has a kernel");
      require(launch.pointers.size() <= kMaxPointers && launch.blocks.size() <= kMaxParts, "its parameters fit");
      for (const Address &address : launch.pointers)
        require(address.offset >= 0 && (address.space != Space::Weights || address.offset < plan.weightBytes) &&
                    (address.space != Space::Scratch || address.offset < program.scratchBytes),
                "it points inside its memory");
      for (const Formula &blocks : launch.blocks)
        blocks.evaluate(step);
    }
}

struct SampleArtifact {
  SampleArtifact() {
    writeFile(folder / "plan.json", samplePlan());
    writeFile(folder / "weights.bin", kWeights);
  }
  TemporaryFolder folder;
};

void exerciseManifest(std::string_view input) {
  static const SampleArtifact sample;
  writeFile(sample.folder / "manifest.json", input);
  const Artifact artifact(sample.folder / ".");
  for (const auto &[name, entry] : artifact.manifest().files) {
    const Path path = name;
    require(path.is_relative() && std::ranges::count(path, "..") == 0, "each file lies inside the artifact");
    require(std::ssize(artifact.read(name)) == entry.bytes, "each file has its stated size");
  }
}

} // namespace

Target planTarget() { return {"plan", {samplePlan()}, exercisePlan}; }

Target manifestTarget() { return {"manifest", {sampleManifest("cpu"), sampleManifest("cuda")}, exerciseManifest}; }

} // namespace mlac::fuzz
