#include "server/http/Workers.h"

#include <utility>

namespace mlac::serve {

Workers::~Workers() {
  const std::scoped_lock lock(mutex);
  ending = true;
  changed.notify_all();
}

void Workers::start(std::function<void()> task) {
  const std::scoped_lock lock(mutex);
  if (unfinished == threads.size())
    threads.emplace_back([this] { work(); });
  tasks.push_back(std::move(task));
  ++unfinished;
  changed.notify_one();
}

void Workers::work() {
  std::unique_lock lock(mutex);
  while (true) {
    changed.wait(lock, [&] { return ending || !tasks.empty(); });
    if (tasks.empty())
      return;
    std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    --unfinished;
  }
}

} // namespace mlac::serve
