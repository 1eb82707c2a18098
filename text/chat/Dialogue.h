#pragma once

#include "text/chat/ModelText.h"

namespace mlac {

/// The messages of a chat so far, as many as fit the context.
class Dialogue {
public:
  struct Turn {
    std::vector<int> prompt;
    int64_t forgottenMessages = 0;         ///< the oldest, to make room for it
    Reasoning reasoning = Reasoning::None; ///< for the AnswerParser
  };

  /// `start` may hold a system message, which is never forgotten.
  Dialogue(const ModelText &text, Conversation start, int context, int answerTokens);

  /// Adds the user's message, and returns the prompt for its answer. A refused message changes nothing.
  Turn ask(std::string_view question);
  void addAnswer(std::string_view answer);

private:
  Conversation withoutOldest(int64_t turns, Conversation whole) const;
  int64_t turnsToForget(const Conversation &whole) const;

  const ModelText &text;
  int context, promptRoom;
  Conversation conversation;
  int64_t firstTurn;
};

nlohmann::ordered_json chatMessage(std::string_view role, std::string_view content);

} // namespace mlac
