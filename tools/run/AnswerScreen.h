#pragma once

#include <chrono>
#include <string>

namespace mlac {

/// Prints one answer of a chat. A pipe gets its text as it is. On a terminal its reasoning is dimmed, and no control
/// character of the model's takes effect.
class AnswerScreen {
public:
  AnswerScreen();

  void show(int token, const std::string &piece);
  /// Also ends the line.
  void finish(const std::string &rest);
  /// Such as "42 tokens, 35.1 tokens/s, the first after 0.25 s".
  std::string describeRate() const;

private:
  using Clock = std::chrono::steady_clock;

  const bool isTerminal;
  const Clock::time_point start = Clock::now();
  Clock::time_point first, last;
  int tokens = 0;
};

/// Prints a line of the chat's own on standard error, dimmed at a terminal.
void remark(const std::string &line);

} // namespace mlac
