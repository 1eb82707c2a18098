#include "tools/run/AnswerScreen.h"

#include "support/Environment.h"
#include "support/Error.h"
#include "tools/Visible.h"
#include "tools/run/Terminal.h"

#include <iomanip>
#include <iostream>
#include <utility>

#include <unistd.h>

namespace mlac {
namespace {

/// Each piece restores the style, so that the program may end at any time.
std::string dimmed(const std::string &text, int stream) {
  const bool hasStyles = isatty(stream) && environment("TERM") != "dumb" && environment("NO_COLOR").empty();
  return hasStyles && !text.empty() ? concat("\x1b[2m", text, "\x1b[0m") : text;
}

} // namespace

AnswerScreen::AnswerScreen(const ModelText &text, Reasoning reasoning)
    : text(text), isTerminal(isatty(STDOUT_FILENO) != 0), parser({.reasoning = reasoning}) {}

void AnswerScreen::show(int token, const std::string &piece) {
  last = Clock::now();
  if (tokens++ == 0)
    first = last;
  std::string marked = piece;
  if (const Tokenizer &tokenizer = text.tokenizer(); tokenizer.isSpecial(token))
    if (const std::string_view marker = tokenizer.bytesOf(token); marker == kReasoningBegin || marker == kReasoningEnd)
      marked += marker;
  whole += marked;
  isTerminal ? draw(parser.push(marked)) : print(piece);
}

void AnswerScreen::finish(const std::string &rest) {
  whole += rest;
  if (isTerminal) {
    draw(parser.push(rest));
    draw(parser.finish(/*wasCut=*/false));
  }
  print(isTerminal ? "\n" : rest + "\n");
}

void AnswerScreen::draw(const std::vector<ChatEvent> &events) {
  for (const ChatEvent &event : events) {
    const bool isReasoning = event.kind == ChatEvent::Kind::Reasoning;
    if (std::exchange(followsReasoning, isReasoning) && !isReasoning)
      print("\n\n");
    print(isReasoning ? dimmed(visible(event.text), STDOUT_FILENO) : visible(event.text));
  }
}

std::string AnswerScreen::describeRate() const {
  using Seconds = std::chrono::duration<double>;
  std::ostringstream text;
  text << tokens << (tokens == 1 ? " token" : " tokens") << std::fixed;
  if (tokens > 1) // the first comes with the prompt
    text << ", " << std::setprecision(1) << (tokens - 1) / Seconds(last - first).count() << " tokens/s";
  if (tokens > 0)
    text << ", the first after " << std::setprecision(2) << Seconds(first - start).count() << " s";
  return text.str();
}

void remark(const std::string &line) { std::cerr << dimmed(line, STDERR_FILENO) + '\n'; }

} // namespace mlac
