// What an adapter makes of a request, whichever API it came by.
#pragma once

#include "runtime/engine/Sampling.h"
#include "text/chat/AnswerParser.h"
#include "text/grammar/Grammar.h"

namespace mlac::serve {

constexpr int kMaxChoices = 2048; ///< in one request: its prompts times `n`

struct Prompt {
  std::vector<int> tokens;
  std::optional<std::string> text; ///< as the client wrote it, where it did
};

/// A grammar that is yet to be compiled.
struct WantedGrammar {
  std::string field; ///< that asks for it
  GrammarSpec spec;
  /// Serves where `spec` cannot be compiled. It leaves out only what the client has not insisted on.
  std::optional<GrammarSpec> looser = {};
  /// How to read the arguments that each of the two lets a model write.
  std::shared_ptr<const ParameterTypes> types = {}, looserTypes = {};
};

/// It has been checked against the model, and has its defaults filled in.
struct GenerationRequest {
  std::vector<Prompt> prompts;
  int choicesPerPrompt = 1;
  int maxTokens = 0; ///< an answer also ends with the context
  SamplingOptions sampling;
  std::string cacheSalt;
  std::optional<WantedGrammar> grammar;

  std::vector<std::string> stops;
  std::vector<int> stopTokens;
  bool ignoresEos = false, includesStop = false, skipsSpecials = true;

  AnswerSyntax syntax;
  int64_t earlierCalls = 0; ///< in the conversation
  bool streams = false, echo = false;
  std::optional<int> logprobs; ///< how many of the likeliest tokens to list beside each chosen one

  int choices() const { return static_cast<int>(prompts.size()) * choicesPerPrompt; }
  const Prompt &promptOf(int choice) const { return prompts[choice / choicesPerPrompt]; }
};

} // namespace mlac::serve
