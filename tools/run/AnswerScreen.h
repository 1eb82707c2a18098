#pragma once

#include "text/chat/AnswerParser.h"
#include "text/chat/ModelText.h"

#include <chrono>

namespace mlac {

/// Prints one answer of a chat. A pipe gets its text as it is. On a terminal its reasoning is dimmed, and no control
/// character of the model's takes effect.
class AnswerScreen {
public:
  AnswerScreen(const ModelText &text, Reasoning reasoning);

  void show(int token, const std::string &piece);
  /// Also ends the line.
  void finish(const std::string &rest);
  /// As the chat template wants it back: with the markers of its reasoning, even where they are special tokens.
  const std::string &answer() const { return whole; }
  /// Such as "42 tokens, 35.1 tokens/s, the first after 0.25 s".
  std::string describeRate() const;

private:
  using Clock = std::chrono::steady_clock;

  void draw(const std::vector<ChatEvent> &events);

  const ModelText &text;
  const bool isTerminal;
  AnswerParser parser;
  std::string whole;
  bool followsReasoning = false;
  const Clock::time_point start = Clock::now();
  Clock::time_point first, last;
  int tokens = 0;
};

/// Prints a line of the chat's own on standard error, dimmed at a terminal.
void remark(const std::string &line);

} // namespace mlac
