#include "support/Parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include <sched.h>

namespace mlac {

int availableThreads(std::optional<int> quota) {
  cpu_set_t allowed;
  const int processors = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                             ? CPU_COUNT(&allowed)
                             : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(std::min(processors, quota.value_or(processors)), 1);
}

void parallelFor(int64_t count, int threads, const std::function<void(int64_t, int)> &work) {
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto drain = [&](int thread) {
    try {
      for (int64_t index = next++; index < count && !failed; index = next++)
        work(index, thread);
    } catch (...) {
      if (!failed.exchange(true))
        failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int thread = 1; thread < std::min<int64_t>(threads, count); ++thread)
      helpers.emplace_back(drain, thread);
    drain(0);
  }
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace mlac
