// One of a request's answers: the job that makes it, and its text.
#pragma once

#include "runtime/serve/Job.h"
#include "runtime/text/TextStream.h"
#include "tools/serve/CompletionRequest.h"

#include <variant>

namespace mlac::serve {

struct ScoredToken {
  int token = 0;
  int64_t offset = 0;               ///< in characters, from the start of the choice's text
  std::optional<Logprobs> logprobs; ///< none for a prompt's first token
};

struct Ending {
  bool atLength = false;
  std::variant<std::monostate, int, std::string> stop; ///< the request's stop token or string, if one ended it
  int cachedTokens = 0;
};

/// What a choice has added. A stream sends one for each token, and a whole answer is the same with none taken early.
struct Piece {
  bool isFirst = false;
  std::string text;
  std::vector<int> generated;
  std::vector<ScoredToken> scored;
  std::optional<Ending> ending;
};

/// Follows a text through the bytes of its tokens.
class CharacterCounter {
public:
  /// Returns the offset of the character in which `bytes` begin.
  int64_t advance(std::string_view bytes);
  /// With an unfinished character as one.
  int64_t total() const { return whole + (unfinished.empty() ? 0 : 1); }

private:
  int64_t whole = 0;
  std::string unfinished;
};

class Choice {
public:
  Choice(const CompletionRequest &request, int index, const ServedModel &model);

  Job job() const;
  void add(Event event);
  /// All that was added since the last call.
  Piece take() { return std::exchange(piece, {}); }

  int generatedTokens() const { return generated; }

private:
  void echoPrompt();
  void addToken(Event event);
  void finish(const Event &event);
  std::vector<int> endTokens() const;

  const CompletionRequest &request;
  const ServedModel &model;
  const Prompt &prompt;
  const int index;
  const std::vector<int> ends = endTokens();

  Piece piece;
  TextStream stream;
  CharacterCounter characters;
  int64_t echoedCharacters = 0;
  int scoredPromptTokens = 0, generated = 0, lastToken = 0;
};

} // namespace mlac::serve
