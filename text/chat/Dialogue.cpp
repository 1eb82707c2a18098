#include "text/chat/Dialogue.h"

#include "support/Error.h"

#include <algorithm>
#include <ranges>

namespace mlac {

nlohmann::ordered_json chatMessage(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

Dialogue::Dialogue(const ModelText &text, Conversation start, int context, int answerTokens)
    : text(text), context(context), promptRoom(context - std::min(answerTokens, context / 8)),
      conversation(std::move(start)), firstTurn(std::ssize(conversation.messages)) {}

Dialogue::Turn Dialogue::ask(std::string_view question) {
  Conversation next = conversation;
  next.messages.push_back(chatMessage("user", question));
  std::vector<int> prompt = text.encodeChat(next);
  const int64_t forgotten = std::ssize(prompt) > promptRoom ? turnsToForget(next) : 0;
  if (forgotten > 0) {
    next = withoutOldest(forgotten, std::move(next));
    prompt = text.encodeChat(next);
  }
  if (prompt.empty())
    fail("the chat template makes an empty prompt of this message");
  if (std::ssize(prompt) > context)
    fail("this message needs a context of ", prompt.size(), " tokens, and the chat's is ", context,
         ". Shorten it, or set --context if the model allows more");
  conversation = std::move(next);
  return {std::move(prompt), 2 * forgotten, text.reasoningAfter(text.traceChat(conversation))};
}

/// DeepSeek-V2's prompt ends in "Assistant:", and its template writes "Assistant: " before an earlier answer.
/// The space that the model then writes first must not come twice.
void Dialogue::addAnswer(std::string_view answer) {
  if (answer.starts_with(' ')) {
    Conversation trimmed = conversation;
    trimmed.messages.push_back(chatMessage("assistant", answer.substr(1)));
    if (text.renderChat(trimmed).starts_with(concat(text.renderChat(conversation), answer)))
      answer.remove_prefix(1);
  }
  conversation.messages.push_back(chatMessage("assistant", answer));
}

Conversation Dialogue::withoutOldest(int64_t turns, Conversation whole) const {
  const auto first = whole.messages.begin() + firstTurn;
  whole.messages.erase(first, first + 2 * turns);
  return whole;
}

/// All that follows a forgotten turn is computed again. So the earlier turns shrink to half of their room at once,
/// and a token is computed about twice, however long the chat. The last turn stays if it fits at all.
int64_t Dialogue::turnsToForget(const Conversation &whole) const {
  const auto tokensWithout = [&](int64_t turns) { return std::ssize(text.encodeChat(withoutOldest(turns, whole))); };
  const int64_t turns = (std::ssize(whole.messages) - firstTurn) / 2;
  if (turns <= 1 || tokensWithout(turns - 1) > promptRoom)
    return turns;
  const int64_t target = (tokensWithout(turns) + promptRoom) / 2;
  const auto counts = std::views::iota(1, static_cast<int>(turns));
  // The last count is the answer where no other is.
  return *std::ranges::partition_point(counts.begin(), counts.end() - 1,
                                       [&](int count) { return tokensWithout(count) > target; });
}

} // namespace mlac
