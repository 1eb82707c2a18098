#pragma once

#include "runtime/engine/Sampling.h"
#include "server/openai/Prompts.h"

namespace mlac::serve {

enum class Endpoint : uint8_t { Completions, Chat };

/// A request to either endpoint, checked against the model and with its defaults filled in.
struct CompletionRequest {
  Endpoint endpoint = Endpoint::Completions;
  std::vector<Prompt> prompts;
  int choicesPerPrompt = 1;
  int maxTokens = 0; ///< an answer also ends with the context
  SamplingOptions sampling;
  std::string cacheSalt;

  std::vector<std::string> stops;
  std::vector<int> stopTokens;
  bool ignoresEos = false, includesStop = false, skipsSpecials = true;

  bool echo = false;
  std::optional<int> logprobs; ///< how many of the likeliest tokens to list beside each chosen one
  bool returnsTokenIds = false, namesTokensById = false;
  bool streams = false, streamsFinalUsage = false, streamsRunningUsage = false;

  int choices() const { return static_cast<int>(prompts.size()) * choicesPerPrompt; }
  const Prompt &promptOf(int choice) const { return prompts[choice / choicesPerPrompt]; }
};

CompletionRequest readCompletionRequest(Endpoint endpoint, const Fields &body, const ServedModel &model);

} // namespace mlac::serve
