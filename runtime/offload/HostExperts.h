#pragma once

#include "runtime/devices/Device.h"
#include "runtime/offload/ExpertChoice.h"
#include "runtime/offload/ExpertTraffic.h"
#include "runtime/offload/HostWorker.h"

namespace mlac {

/// Refuses a host that has too little memory.
void checkHostMemory(const Offload &offload, int64_t availableBytes);

/// The host's one copy of the offloaded experts, and the CPU that runs their programs. `serve` is for the worker's
/// thread, and all else for a time when that has no job.
class HostExperts {
public:
  /// Takes no memory for the weights yet.
  HostExperts(const Artifact &artifact, int threads);

  /// Returns the weights' memory with all its pages in place, so that it can be pinned before the long reading.
  std::span<std::byte> allocateWeights();
  void readWeights(const Artifact &artifact);

  void serve(const HostJob &job);

  int threads() const { return cpu->processors(); }
  /// As it was before the weights took any.
  int64_t availableBytes() const { return cpu->memory().freeBytes; }
  std::span<const std::byte> weights() const { return {weightStart, static_cast<size_t>(offload.weightBytes)}; }
  /// The mailbox, and then the host's copy of the places.
  std::span<std::byte> pinnedPart() const { return shared; }
  std::span<int> places() const;

  std::vector<ExpertChoice> choices; ///< for each pool
  ExpertTraffic traffic;

private:
  Step countPicks(const ExpertLayer &layer, int tokens);
  std::byte *locate(const Address &address) const;

  const Offload offload;
  std::unique_ptr<Device> cpu;
  std::span<std::byte> shared;
  std::byte *scratch, *weightStart = nullptr;
  std::vector<BoundLaunch> launches; ///< of the last job
  std::vector<bool> isMissed;        ///< for each of its layer's experts
};

} // namespace mlac
