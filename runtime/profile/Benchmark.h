#pragma once

#include "runtime/schedule/Runner.h"

namespace mlac {

struct BenchmarkOptions {
  int promptLength = 0;  ///< of the timed prompt; may be 0
  int decodeSteps = 0;   ///< may be 0
  int depth = 0;         ///< tokens that each sequence has in the cache beforehand
  int batch = 1;         ///< sequences in a decode step
  int repeats = 5;       ///< timed runs, after one warm-up
  bool profiles = false; ///< also profile the prompt, and take the median of `repeats` for each profile
  SamplingOptions sampling = {};
  int stepTokens = 1; ///< of each sequence in a decode step, which verifies them as it would a draft

  /// What a run adds to a sequence at most.
  int addedTokens() const { return std::max({promptLength, decodeSteps * stepTokens, stepTokens}); }
  Workload workload(int context) const {
    return {batch, context, std::max({promptLength, depth, batch * stepTokens}), batch * stepTokens, addedTokens()};
  }
};

struct BenchmarkResult {
  double prefillTokensPerSecond = 0;
  double decodeTokensPerSecond = 0; ///< all sequences together
  double weightBytesPerToken = 0;   ///< what a decode step reads, over its tokens
  double expertsPerLayer = 0;       ///< routed experts that a decode step touches
  ExpertTraffic experts;            ///< of the decode steps, with their warm-up
  Profile prompt;                   ///< of its first chunk, where that was asked for
  Profile decode;
};

/// Each rate is the median of the runs, on the host's clock, through the code that generation uses.
BenchmarkResult runBenchmark(Runner &runner, const BenchmarkOptions &options);

} // namespace mlac
