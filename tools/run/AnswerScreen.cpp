#include "tools/run/AnswerScreen.h"

#include "support/Environment.h"
#include "support/Error.h"
#include "tools/Visible.h"
#include "tools/run/Terminal.h"

#include <iomanip>
#include <iostream>

#include <unistd.h>

namespace mlac {
namespace {

/// Each piece restores the style, so that the program may end at any time.
std::string dimmed(const std::string &text, int stream) {
  const bool hasStyles = isatty(stream) && environment("TERM") != "dumb" && environment("NO_COLOR").empty();
  return hasStyles && !text.empty() ? concat("\x1b[2m", text, "\x1b[0m") : text;
}

} // namespace

AnswerScreen::AnswerScreen() : isTerminal(isatty(STDOUT_FILENO) != 0) {}

void AnswerScreen::show(int, const std::string &piece) {
  last = Clock::now();
  if (tokens++ == 0)
    first = last;
  print(isTerminal ? visible(piece) : piece);
}

void AnswerScreen::finish(const std::string &rest) { print((isTerminal ? visible(rest) : rest) + "\n"); }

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
