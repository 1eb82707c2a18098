#include "runtime/session/RunnerPool.h"

#include "support/Parallel.h"

namespace mlac {

RunnerPool::Seat::Seat(RunnerPool &pool, const DeviceOptions &options, DraftOptions::Source drafts,
                       const Workload &workload) {
  const int threads = options.threads > 0 ? options.threads : availableThreads();
  const int device = pool.artifact.manifest().target == "cpu" ? threads : options.index;
  std::unique_lock alone(pool.loading);
  std::weak_ptr<Shared> &known = pool.runners[{device, drafts}];
  shared = known.lock();
  if (!shared) {
    known = shared = std::make_shared<Shared>(pool.artifact, options, drafts, workload);
    place = shared->workloads.begin();
    return;
  }
  alone.unlock();

  const std::scoped_lock lock(shared->mutex);
  std::vector all(shared->workloads.begin(), shared->workloads.end());
  all.push_back(workload);
  shared->runner.reserve(all);
  place = shared->workloads.insert(shared->workloads.end(), workload);
}

RunnerPool::Seat::~Seat() {
  const std::scoped_lock lock(shared->mutex);
  shared->workloads.erase(place);
  try {
    if (!shared->workloads.empty())
      shared->runner.trim(std::vector(shared->workloads.begin(), shared->workloads.end()));
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the runner goes on in the memory that it has
  }
}

} // namespace mlac
