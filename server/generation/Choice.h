// One of a request's answers: the job that makes it, and its text.
#pragma once

#include "runtime/schedule/Job.h"
#include "server/ServedModel.h"
#include "server/generation/Request.h"
#include "text/chat/Detokeniser.h"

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
  bool madeCalls = false;
};

/// What one event adds to a choice.
struct Piece {
  bool isFirst = false;
  bool joinsNext = false; ///< the next piece of the choice belongs in the same chunk of a stream
  std::vector<ChatEvent> events;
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

/// What the choices of a request have in common. Each job and each choice has a share in it, not a copy.
struct ChoiceRules {
  ChoiceRules(const GenerationRequest &request, AnswerSyntax syntax, const ServedModel &model);

  /// One for each choice. `grammar` may be null.
  std::vector<Job> jobs(const Grammar *grammar) const;

  const GenerationRequest &request;
  const AnswerSyntax syntax; ///< the request's, fitted to the grammar that compiled
  const ServedModel &model;
  const TokenList endTokens;
  const Detokeniser emptyText;
};

class Choice {
public:
  Choice(const ChoiceRules &rules, int index);

  Piece add(Event event);
  int generatedTokens() const { return generated; }

private:
  void echoPrompt();
  void addToken(Event event);
  void addEvents(std::vector<ChatEvent> events);
  void finish(const Event &event);

  const GenerationRequest &request;
  const ServedModel &model;
  const TokenList &endTokens;
  const Prompt &prompt;

  Piece piece;
  Detokeniser stream;
  AnswerParser parser;
  bool madeCalls = false;
  CharacterCounter characters;
  std::vector<int64_t> promptOffsets; ///< where the prompt is scored
  int64_t echoedCharacters = 0;
  int scoredPromptTokens = 0, generated = 0, lastToken = 0;
};

} // namespace mlac::serve
