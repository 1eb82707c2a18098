#pragma once

#include "tools/serve/Choice.h"
#include "tools/serve/Responses.h"

namespace mlac::serve {

struct Usage {
  int64_t promptTokens = 0, cachedTokens = 0, completionTokens = 0;
};

/// Writes one request's answer as OpenAI does, with vLLM's additions.
class AnswerFormat {
public:
  AnswerFormat(const CompletionRequest &request, const ServedModel &model);

  /// Takes a piece for each choice.
  Reply whole(std::span<const Piece> pieces, const Usage &usage) const;

  /// What precedes the first chunk of a choice in a chat.
  Reply roleChunk(int index, const Usage &soFar) const;
  Reply chunk(int index, const Piece &piece, const Usage &soFar) const;
  Reply usageChunk(const Usage &usage) const;

private:
  Reply envelope(Reply choices) const;
  Reply streamed(Reply choice, const Usage &soFar) const;
  Reply describeChoice(int index, const Piece &piece) const;
  Reply completionLogprobs(std::span<const ScoredToken> tokens) const;
  Reply chatLogprobs(std::span<const ScoredToken> tokens) const;
  Reply chatLogprob(int token, float logprob) const;
  std::string_view bytesOf(int token) const;
  std::string nameOf(int token) const;

  const CompletionRequest &request;
  const ServedModel &model;
  const bool chats;
  const std::string id;
  const int64_t created;
};

} // namespace mlac::serve
