#pragma once

#include "runtime/schedule/Runner.h"

namespace mlac {

/// One runner for each device and source of drafts that an artifact's sessions use, for as long as any does. So they
/// share one copy of the weights, and their steps. Any thread may use it.
class RunnerPool {
  struct Shared;

public:
  /// Room for one workload on a runner. It must not outlive the pool.
  class Seat {
  public:
    Seat(RunnerPool &pool, const DeviceOptions &options, DraftOptions::Source drafts, const Workload &workload);
    Seat(const Seat &) = delete;
    Seat &operator=(const Seat &) = delete;
    ~Seat();

    Runner &runner() const { return shared->runner; }

  private:
    std::shared_ptr<Shared> shared;
    std::list<Workload>::iterator place;
  };

  explicit RunnerPool(const Artifact &artifact) : artifact(artifact) {}

private:
  /// The first workload decides whether there is room for a draft layer.
  struct Shared {
    Shared(const Artifact &artifact, const DeviceOptions &options, DraftOptions::Source drafts, const Workload &first)
        : runner(artifact, options, first, {drafts}), workloads{first} {}

    Runner runner;
    std::mutex mutex; ///< held while the workloads change, and the runner with them
    std::list<Workload> workloads;
  };

  const Artifact &artifact;
  std::mutex loading; ///< held while a runner is found or made, which may take seconds
  /// The number is the GPU's index, or the CPU's threads.
  std::map<std::pair<int, DraftOptions::Source>, std::weak_ptr<Shared>> runners;
};

} // namespace mlac
