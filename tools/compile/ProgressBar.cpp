#include "tools/compile/ProgressBar.h"

#include "support/Error.h"

#include <atomic>
#include <csignal>
#include <iomanip>
#include <iostream>

#include <unistd.h>

namespace mlac {
namespace {

std::atomic<bool> interrupted = false;

/// A second signal ends the process at once. One that the caller ignores stays ignored.
void noteSignal(int number) {
  struct sigaction action = {};
  if (sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_IGN)
    return;
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(number, &action, nullptr);
}

} // namespace

ProgressBar::ProgressBar() : isTerminal(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (isTerminal && isUnfinished)
    std::cerr << '\n';
}

void ProgressBar::stopIfInterrupted() {
  static std::once_flag listening;
  std::call_once(listening, [] {
    noteSignal(SIGINT);
    noteSignal(SIGTERM);
  });
  if (interrupted)
    fail("interrupted; nothing was written");
}

void ProgressBar::update(std::string_view task, int64_t done, int64_t total) {
  using namespace std::chrono_literals;
  stopIfInterrupted();
  const std::scoped_lock lock(mutex);
  const auto now = std::chrono::steady_clock::now();
  if (!lastDrawn)
    lastDrawn = now;
  if (done < total && now - *lastDrawn < (isTerminal ? 100ms : 2000ms))
    return;
  lastDrawn = done < total ? std::optional(now) : std::nullopt;
  if (done == total && !isUnfinished)
    return;
  isUnfinished = done < total;

  constexpr int64_t kWidth = 40;
  const int64_t filled = kWidth * done / total;
  std::cerr << concat(isTerminal ? "\r" : "", std::left, std::setw(18), task, "[", std::string(filled, '#'),
                      std::string(kWidth - filled, '-'), "] ", std::right, std::setw(3), 100 * done / total, "%",
                      isTerminal && isUnfinished ? "" : "\n");
}

void ProgressBar::printLine(const std::string &line) {
  const std::scoped_lock lock(mutex);
  std::cerr << concat(isTerminal && isUnfinished ? "\r\x1b[K" : "", line, "\n");
}

} // namespace mlac
