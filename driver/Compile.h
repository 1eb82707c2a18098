// A whole compile, as a library.
#pragma once

#include "driver/Arguments.h"
#include "driver/Observer.h"

namespace mlac {

struct CompileRequest {
  CompileArguments arguments;
  CompileObserver observer = {};
};

struct CompileResult {
  std::vector<std::string> passes = {}; ///< for `printPipeline`, which leaves the rest empty
  std::string ir = {};                  ///< for `stopAfter`, which does too, or for dumps into "-"
  std::string summary = {};             ///< the report in a few lines
  std::string tuning = {};              ///< a line about the tuning file, where one is in use
  bool hasArtifact = false, hasWeights = false;
};

/// Throws a UsageError for arguments that make no sense together, and an Error for input that it refuses.
CompileResult compile(const CompileRequest &request);

} // namespace mlac
