#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>

namespace mlac {

/// Shows long tasks on standard error: redrawn in place on a terminal, and as a line now and then in a log.
class ProgressBar {
public:
  ProgressBar();
  ProgressBar(const ProgressBar &) = delete;
  ProgressBar &operator=(const ProgressBar &) = delete;
  ~ProgressBar();

  void update(std::string_view task, int64_t done, int64_t total);
  /// Takes the place of an unfinished bar, which comes back below it.
  void printLine(const std::string &line);

  /// From the first call on, Ctrl-C or SIGTERM makes the next one throw, so that the draft of the artifact is removed.
  /// Each update calls it.
  static void stopIfInterrupted();

private:
  const bool isTerminal;
  std::mutex mutex;
  std::optional<std::chrono::steady_clock::time_point> lastDrawn; ///< or when the task began; none between tasks
  bool isUnfinished = false;                                      ///< a bar has been drawn that is not yet full
};

} // namespace mlac
