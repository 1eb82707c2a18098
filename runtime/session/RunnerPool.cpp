#include "runtime/session/RunnerPool.h"

#include "support/Parallel.h"

namespace mlac {

RunnerPool::Seat::Seat(RunnerPool &pool, const DeviceOptions &options, const Workload &workload) : pool(pool) {
  const int threads = options.threads > 0 ? options.threads : availableThreads();
  const std::scoped_lock alone(pool.loading);
  std::weak_ptr<Shared> &known = pool.runners[pool.artifact.manifest().target == "cpu" ? threads : options.index];
  shared = known.lock();
  if (!shared)
    known = shared = std::make_shared<Shared>(pool.artifact, options);

  std::unique_lock lock(pool.mutex);
  std::vector<Workload> all(shared->workloads.begin(), shared->workloads.end());
  lock.unlock();
  all.push_back(workload);
  shared->runner.reserve(all);
  lock.lock();
  place = shared->workloads.insert(shared->workloads.end(), workload);
}

RunnerPool::Seat::~Seat() {
  const std::scoped_lock lock(pool.mutex);
  shared->workloads.erase(place);
}

} // namespace mlac
