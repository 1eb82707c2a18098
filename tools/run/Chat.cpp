// Converses through the model's own chat template, one message a line.
#include "support/Error.h"
#include "text/chat/TextSettings.h"
#include "tools/run/Jobs.h"
#include "tools/run/LineEditor.h"
#include "tools/run/Speaker.h"
#include "tools/run/Terminal.h"

#include <algorithm>
#include <iostream>
#include <ranges>

#include <unistd.h>

namespace mlac {
namespace {

constexpr const char *kPrompt = "> ";
constexpr int kDefaultAnswerTokens = 4096;
constexpr int64_t kDefaultCacheBytes = kGiB, kLeastDefaultContext = 2048, kMostDefaultContext = 32768;

/// Enough for a long talk, where the model's own limit could take more memory than its weights.
int defaultContext(const Plan &plan) {
  const int64_t affordable = kDefaultCacheBytes / std::max<int64_t>(plan.cacheBytesPerToken, 1);
  return std::min(plan.maxContext, static_cast<int>(std::clamp(affordable, kLeastDefaultContext, kMostDefaultContext)));
}

nlohmann::ordered_json message(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

/// The messages so far, as many as fit the context.
class Dialogue {
public:
  Dialogue(const RunArguments &arguments, const ModelText &text, int context, int answerTokens)
      : text(text), context(context), promptRoom(context - std::min(answerTokens, context / 8)) {
    conversation.parseMarkers = arguments.parseMarkers;
    if (arguments.system)
      conversation.messages.push_back(message("system", checkedText(*arguments.system, "--system")));
    firstTurn = std::ssize(conversation.messages);
  }

  /// Adds the user's message, and returns the prompt for its answer. A refused message changes nothing.
  std::vector<int> ask(std::string_view question) {
    Conversation next = conversation;
    next.messages.push_back(message("user", question));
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
    if (forgotten > 0)
      warn(concat("the context of ", context, " tokens is full, so the oldest ", 2 * forgotten,
                  " messages are forgotten"));
    conversation = std::move(next);
    return prompt;
  }

  /// DeepSeek-V2's prompt ends in "Assistant:", and its template writes "Assistant: " before an earlier answer.
  /// The space that the model then writes first must not come twice.
  void addAnswer(std::string_view answer) {
    if (answer.starts_with(' ')) {
      Conversation trimmed = conversation;
      trimmed.messages.push_back(message("assistant", answer.substr(1)));
      if (text.renderChat(trimmed).starts_with(concat(text.renderChat(conversation), answer)))
        answer.remove_prefix(1);
    }
    conversation.messages.push_back(message("assistant", answer));
  }

private:
  Conversation withoutOldest(int64_t turns, Conversation whole) const {
    const auto first = whole.messages.begin() + firstTurn;
    whole.messages.erase(first, first + 2 * turns);
    return whole;
  }

  /// All that follows a forgotten turn is computed again. So the earlier turns shrink to half of their room at once,
  /// and a token is computed about twice, however long the chat. The last turn stays if it fits at all.
  int64_t turnsToForget(const Conversation &whole) const {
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

  const ModelText &text;
  int context, promptRoom;
  int64_t firstTurn = 0; ///< a system message before it is never forgotten
  Conversation conversation;
};

/// Hands each line of standard input to `answer`. At a terminal, a refused line does not end the talk.
void converse(std::optional<LineEditor> &editor, bool isInteractive,
              const std::function<void(std::string_view question)> &answer) {
  const bool atTerminal = editor || isInteractive;
  if (atTerminal)
    std::cerr << "Type a message on one line. " << (editor ? "Ctrl-C stops an answer, and " : "")
              << "Ctrl-D ends the chat.\n";
  // Two Ctrl-Cs in a row end a piped chat, which would otherwise need one for each line.
  for (int number = 1, interruptions = 0; atTerminal || interruptions < 2; ++number) {
    std::cerr << (atTerminal ? "\n" : "") << (atTerminal && !editor ? kPrompt : "");
    std::optional<std::string> line = editor ? std::nullopt : readLine(); // a pipe that fails ends the talk
    try {
      if (editor)
        line = editor->readLine();
      if (!line)
        break;
      const std::string_view question = checkedText(*line, concat("line ", number, " of standard input"));
      if (question.find_first_not_of(" \t") == std::string_view::npos)
        continue;
      const Interruption interruption;
      answer(question);
      interruptions = Interruption::happened() ? interruptions + 1 : 0;
    } catch (const Error &error) {
      if (!atTerminal || !std::cout)
        throw;
      warn(error.what());
    }
  }
  std::cerr << (atTerminal ? "\n" : "");
}

} // namespace

void chat(const RunArguments &arguments, const Artifact &artifact) {
  const std::optional<std::string> onlyQuestion = arguments.promptText();
  std::optional<LineEditor> editor; // from the start, since people paste while the model loads
  if (!onlyQuestion && isatty(STDIN_FILENO))
    editor.emplace(kPrompt);
  const ModelText text(artifact);
  const int answerTokens = arguments.generate.value_or(kDefaultAnswerTokens);
  const int context = arguments.context.value_or(defaultContext(artifact.plan()));
  Dialogue dialogue(arguments, text, context, answerTokens);
  // What the template cannot do shows now, before the weights load and before anyone types.
  Dialogue(dialogue).ask(onlyQuestion.value_or("?"));

  Speaker speaker(arguments, artifact, text, {1, context, context, 1});
  if (onlyQuestion) {
    speaker.speak(dialogue.ask(*onlyQuestion), answerTokens);
    return;
  }
  converse(editor, arguments.interactive, [&](std::string_view question) {
    dialogue.addAnswer(speaker.speak(dialogue.ask(question), answerTokens, Interruption::happened));
  });
}

} // namespace mlac
