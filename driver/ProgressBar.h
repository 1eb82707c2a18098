#pragma once

#include <chrono>
#include <mutex>
#include <string>

namespace mlac {

/// Shows long tasks on standard error: redrawn in place on a terminal, and as a line now and then in a log.
/// While it exists, Ctrl-C or SIGTERM makes the next update throw, so that the draft of the artifact is removed.
class ProgressBar {
public:
  ProgressBar();
  ProgressBar(const ProgressBar &) = delete;
  ProgressBar &operator=(const ProgressBar &) = delete;
  ~ProgressBar();

  void update(std::string_view task, int64_t done, int64_t total);
  static void stopIfInterrupted();

private:
  const bool isTerminal;
  std::mutex mutex;
  std::chrono::steady_clock::time_point lastDrawn = std::chrono::steady_clock::now();
  bool isUnfinished = false; ///< a bar has been drawn that is not yet full
};

} // namespace mlac
