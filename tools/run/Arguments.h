#pragma once

#include "runtime/devices/Device.h"
#include "runtime/draft/DraftOptions.h"
#include "runtime/engine/Sampling.h"
#include "text/chat/ModelText.h"

#include <optional>
#include <string>
#include <vector>

namespace mlac {

/// The most that a flag may count.
constexpr int kMaxCount = 1 << 24;

/// The sampling flags that were given.
struct SamplingFlags {
  std::optional<float> temperature, topP, minP, repetitionPenalty, presencePenalty, frequencyPenalty;
  std::optional<int> topK;
  std::optional<uint64_t> seed;

  SamplingOptions over(SamplingOptions defaults) const;
};

/// mlac-run's command line. An empty string is a flag that was not given.
struct RunArguments {
  std::string artifact, tokens, logits, promptFile, perplexityFile, trace, stats;
  std::optional<std::string> prompt, suffix, system;
  bool parseMarkers = false;
  ChatOverrides chatOverrides;
  std::vector<std::string> stops;
  std::optional<int> prefill, generate, context;
  int batch = 1, promptLength = 512, depth = 0, repeats = 5, stepTokens = 1;
  bool ignoreEos = false, chat = false, interactive = false, bench = false, json = false, profile = false,
       oneRank = false;
  SamplingFlags sampling;
  DeviceOptions device;
  DraftOptions drafts;

  /// The context to allocate for a job that needs `needed` tokens.
  int contextFor(int64_t needed) const;
  /// The text of --prompt-file without its final newline, and then that of --prompt, with an empty line between them.
  std::optional<std::string> promptText() const;
};

/// A UTF-8 file, or standard input for "-".
std::string readTextFile(const std::string &name);

} // namespace mlac
