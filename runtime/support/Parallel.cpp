#include "runtime/support/Parallel.h"

#include "runtime/support/Arithmetic.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <thread>
#include <vector>

#include <sched.h>

namespace mlac {

int availableThreads() {
  cpu_set_t allowed;
  int64_t threads = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  // The file holds "QUOTA PERIOD", or "max PERIOD" where there is no quota.
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0)
    threads = std::min(threads, divideUp(quota, period));
  return static_cast<int>(std::max<int64_t>(threads, 1));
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
