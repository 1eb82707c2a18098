#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mlac {

/// mlac-compile's command line. An empty string is a flag that was not given.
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

/// Flags that make no sense together. The exit status is 2.
[[noreturn]] void failUsage(const std::string &message);

void compile(CompileArguments arguments);

} // namespace mlac
