// Converses through the model's own chat template, one message a line.
#include "runtime/session/ArtifactText.h"
#include "support/Error.h"
#include "text/chat/Dialogue.h"
#include "text/chat/TextSettings.h"
#include "tools/Visible.h"
#include "tools/run/Commands.h"
#include "tools/run/LineEditor.h"
#include "tools/run/Speaker.h"
#include "tools/run/Terminal.h"

#include <iostream>

#include <unistd.h>

namespace mlac {
namespace {

constexpr const char *kPrompt = "> ";
constexpr int kDefaultAnswerTokens = 4096;

constexpr const char *kCommandHelp = R"(/clear      forget the conversation
/regen      answer the last message again
/exit       end the chat, as Ctrl-D does
/help       show this
)";
constexpr const char *kKeyHelp = R"(
Up, Down    go through earlier messages, which Ctrl-R searches
Alt-Enter   start a new line. A paste keeps its lines, and waits for Enter
Ctrl-C      clear the line, or stop an answer
)";

Conversation startOf(const RunArguments &arguments) {
  Conversation start;
  start.parseMarkers = arguments.parseMarkers;
  if (arguments.system)
    start.messages.push_back(chatMessage("system", checkedText(*arguments.system, "--system")));
  return start;
}

/// A slash and one word. A message may well start with a path.
std::optional<std::string_view> commandIn(std::string_view line) {
  line = line.substr(0, line.find_last_not_of(" \t") + 1);
  const bool isCommand = line.starts_with('/') && line.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == line.npos;
  return isCommand ? std::optional(line) : std::nullopt;
}

/// The turns of a chat, of which the last can be taken again.
class Talk {
public:
  Talk(const ModelText &text, const Dialogue &empty, Speaker &speaker, int context, int answerTokens, bool showsRates)
      : text(text), empty(empty), speaker(speaker), context(context), answerTokens(answerTokens),
        showsRates(showsRates) {}

  void ask(std::string_view question) {
    Dialogue next = asked.value_or(empty);
    if (asked)
      next.addAnswer(lastAnswer);
    Dialogue::Turn turn = next.ask(question);
    if (turn.forgottenMessages > 0)
      warn(concat("the context of ", context, " tokens is full, so the oldest ", turn.forgottenMessages,
                  " messages are forgotten"));
    answer(turn);
    asked.emplace(std::move(next));
    lastTurn = std::move(turn);
  }

  void answerAgain() {
    if (!asked)
      fail("there is no message to answer again");
    answer(lastTurn);
  }

  void clear() { asked.reset(); }
  /// How many answers in a row Ctrl-C has stopped.
  int interruptions() const { return stopped; }

private:
  void answer(const Dialogue::Turn &turn) {
    const Interruption interruption;
    AnswerScreen screen(text, turn.reasoning);
    speaker.speak(turn.prompt, answerTokens, Interruption::happened, &screen);
    lastAnswer = screen.answer();
    stopped = Interruption::happened() ? stopped + 1 : 0;
    if (showsRates)
      remark(screen.describeRate());
  }

  const ModelText &text;
  const Dialogue &empty;
  Speaker &speaker;
  int context, answerTokens;
  bool showsRates;
  std::optional<Dialogue> asked; ///< up to the last question, and without its answer
  Dialogue::Turn lastTurn;
  std::string lastAnswer;
  int stopped = 0;
};

/// False for the one that ends the chat.
bool obey(std::string_view command, Talk &talk, bool hasEditor) {
  if (command == "/exit" || command == "/quit" || command == "/bye")
    return false;
  if (command == "/regen") {
    talk.answerAgain();
  } else if (command == "/clear") {
    talk.clear();
    remark("The conversation is forgotten.");
  } else if (command == "/help" || command == "/?") {
    std::cerr << kCommandHelp << (hasEditor ? kKeyHelp : "");
  } else {
    fail(command, " is no command, and /help lists them. To send it as a message, put a space before it");
  }
  return true;
}

/// At a terminal, a refused line does not end the talk. In a pipe, every line is a message.
void converse(std::optional<LineEditor> &editor, bool atTerminal, Talk &talk) {
  // Two Ctrl-Cs in a row end a piped chat, which would otherwise need one for each line.
  for (int number = 1; atTerminal || talk.interruptions() < 2; ++number) {
    std::cerr << (atTerminal ? "\n" : "") << (atTerminal && !editor ? kPrompt : "");
    std::optional<std::string> line = editor ? std::nullopt : readLine(); // a pipe that fails ends the talk
    try {
      if (editor)
        line = editor->readMessage("Ctrl-D or /exit ends the chat.");
      if (!line)
        break;
      std::string_view message = checkedText(*line, concat("line ", number, " of standard input"));
      if (message.ends_with('\n')) // of a paste
        message.remove_suffix(1);
      if (const std::optional<std::string_view> command = atTerminal ? commandIn(message) : std::nullopt) {
        if (!obey(*command, talk, editor.has_value()))
          return;
      } else if (message.find_first_not_of(" \t\n") != std::string_view::npos) {
        talk.ask(message);
      }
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
  const ModelText text(textOf(artifact), arguments.chatOverrides);
  const int answerTokens = arguments.generate.value_or(kDefaultAnswerTokens);
  const int context = arguments.context.value_or(Session::chatContextFor(artifact.plan()));
  const Dialogue empty(text, startOf(arguments), context, answerTokens);
  // What the template cannot do shows now, before the weights load and before anyone types.
  const Dialogue::Turn first = Dialogue(empty).ask(onlyQuestion.value_or("?"));

  Speaker speaker(arguments, artifact, text, Session::workloadFor(context, 1));
  if (onlyQuestion) {
    AnswerScreen screen(text, first.reasoning);
    speaker.speak(first.prompt, answerTokens, nullptr, &screen);
    return;
  }
  const bool atTerminal = editor || arguments.interactive;
  if (atTerminal)
    remark(concat("Chatting with ", visible(text.name()), ". /help lists the commands, and Ctrl-D ends the chat."));
  Talk talk(text, empty, speaker, context, answerTokens, /*showsRates=*/atTerminal);
  converse(editor, atTerminal, talk);
}

} // namespace mlac
