// Converses through the model's own chat template, one message a line.
#include "runtime/session/ArtifactText.h"
#include "support/Error.h"
#include "text/chat/Dialogue.h"
#include "text/chat/TextSettings.h"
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

Conversation startOf(const RunArguments &arguments) {
  Conversation start;
  start.parseMarkers = arguments.parseMarkers;
  if (arguments.system)
    start.messages.push_back(chatMessage("system", checkedText(*arguments.system, "--system")));
  return start;
}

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
  const ModelText text = textOf(artifact);
  const int answerTokens = arguments.generate.value_or(kDefaultAnswerTokens);
  const int context = arguments.context.value_or(Session::chatContextFor(artifact.plan()));
  Dialogue dialogue(text, startOf(arguments), context, answerTokens);
  // What the template cannot do shows now, before the weights load and before anyone types.
  Dialogue(dialogue).ask(onlyQuestion.value_or("?"));

  Speaker speaker(arguments, artifact, text, Session::workloadFor(context, 1));
  if (onlyQuestion) {
    speaker.speak(dialogue.ask(*onlyQuestion).prompt, answerTokens);
    return;
  }
  converse(editor, arguments.interactive, [&](std::string_view question) {
    const Dialogue::Turn turn = dialogue.ask(question);
    if (turn.forgottenMessages > 0)
      warn(concat("the context of ", context, " tokens is full, so the oldest ", turn.forgottenMessages,
                  " messages are forgotten"));
    dialogue.addAnswer(speaker.speak(turn.prompt, answerTokens, Interruption::happened));
  });
}

} // namespace mlac
