#pragma once

#include "support/Error.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mlac {

/// What to compile, and how. An empty string leaves the choice to mlac. As a file, "-" is a standard stream.
struct CompileArguments {
  std::string model, revision, output, weights;
  std::optional<uint64_t> randomSeed;
  std::vector<std::string> ignoreTensors;

  std::string target, arch, precision, marlinRule, quantise, activations, cacheType;
  std::string offload, hostArch;
  bool noAbsorb = false, noDraft = false;
  std::optional<int> ranks;
  std::vector<std::string> forceFallback;
  std::string nvrtc, kernelFolder;
  bool tune = false;
  std::string tuningFile;

  std::string dumpFolder, stopAfter, report;
  std::string onlyLayer, onlyProgram; ///< what to print of a dump
  bool emitBytecode = false, printPipeline = false;
  std::string explain, profile; ///< the page to write, and a trace to show on it
  std::optional<int64_t> cacheBytes, gpuBytes;

  /// Whether the page is all that is wanted of a model that has not run yet. Its config is then enough.
  bool onlyPlans() const { return !explain.empty() && profile.empty() && output.empty() && report.empty(); }
};

/// Arguments that make no sense together.
class UsageError : public Error {
public:
  using Error::Error;
};

} // namespace mlac
