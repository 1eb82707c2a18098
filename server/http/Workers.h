#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace mlac::serve {

/// Runs each task at once on a thread to itself, so a task may block for as long as it likes. Threads are reused.
class Workers {
public:
  /// Waits for the tasks.
  ~Workers();

  /// Throws std::system_error, and drops the task, where it needs another thread and the system allows none.
  void start(std::function<void()> task);

private:
  void work();

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  size_t unfinished = 0;
  bool ending = false;
  std::vector<std::jthread> threads;
};

} // namespace mlac::serve
