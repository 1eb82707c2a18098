#pragma once

#include "support/Error.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mlac {

/// What to compile, and how. An empty string leaves the choice to mlac.
struct CompileArguments {
  std::string model, revision, output, weights;
  std::optional<uint64_t> randomSeed;
  std::vector<std::string> ignoreTensors;

  std::string target, arch, precision, marlinRule, quantise;
  bool noAbsorb = false;
  std::optional<int> ranks;
  std::vector<std::string> forceFallback;
  std::string nvrtc, kernelFolder;
  bool tune = false;
  std::string tuningFile;

  std::string dumpFolder, stopAfter, report;
  bool printPipeline = false;
  std::optional<int64_t> cacheBytes, gpuBytes;
};

/// Arguments that make no sense together.
class UsageError : public Error {
public:
  using Error::Error;
};

} // namespace mlac
