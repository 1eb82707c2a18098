#pragma once

#include "server/openai/CompletionChoice.h"
#include "server/openai/Responses.h"

namespace mlac::serve {

struct Usage {
  int64_t promptTokens = 0, cachedTokens = 0, completionTokens = 0;
};

/// Some pieces of a choice, already as the JSON that will be sent. A tree of values would take ten times the memory.
struct ChoiceDraft {
  bool isFirst = false;
  std::optional<Ending> ending;
  Rope text; ///< without its quotes
  // The elements of lists. A chat has its logprobs in `tokens` alone.
  Rope tokenIds, tokens, logprobs, topLogprobs, offsets;
};

/// Writes one request's answer as OpenAI does, with vLLM's additions.
class AnswerFormat {
public:
  AnswerFormat(const CompletionRequest &request, const ServedModel &model);

  void add(const Piece &piece, ChoiceDraft &draft) const;
  Rope describeChoice(int index, ChoiceDraft draft) const;

  /// Takes what `describeChoice` gave for each choice.
  Rope whole(std::span<Rope> choices, const Usage &usage) const;

  /// What precedes the first chunk of a choice in a chat.
  Rope roleChunk(int index, const Usage &soFar) const;
  Rope chunk(int index, ChoiceDraft draft, const Usage &soFar) const;
  Rope usageChunk(const Usage &usage) const;

private:
  Rope envelope(std::span<Rope> choices, const Usage *usage, bool withPrompt) const;
  void addCompletionLogprobs(const ScoredToken &scored, ChoiceDraft &draft) const;
  Reply chatLogprobs(int token, const Logprobs &logprobs) const;
  Reply chatLogprob(int token, float logprob) const;
  std::string_view bytesOf(int token) const;
  std::string nameOf(int token) const;

  const CompletionRequest &request;
  const ServedModel &model;
  const bool chats;
  std::string opening; ///< what the answer and each chunk start with
};

} // namespace mlac::serve
