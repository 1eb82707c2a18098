#pragma once

#include "runtime/devices/cuda/DriverApi.h"
#include "runtime/devices/cuda/Resources.h"
#include "runtime/offload/HostExperts.h"
#include "runtime/offload/OffloadedExperts.h"

namespace mlac::cuda {

/// A GPU's pools of offloaded experts, and its dealings with the host that has them all.
///
/// Every expert comes the same way, whether it is to stay or is streamed for one layer of one step:
///
///     the host's weights --(copy, on a stream of its own)--> staging --(repack, among the step's kernels)--> pool
///
/// A pool has an array for each of an expert's matrices. Where steps may stream, it starts with a place for each of a
/// layer's experts. The seats of the held ones follow.
class CudaExperts final : public OffloadedExperts {
public:
  /// Puts kernels on the device's stream. The first of them starts only when all work before it has ended.
  using Launcher = std::function<void(std::span<const BoundLaunch>)>;

  /// Refuses a host that cannot hold or run the experts. `freeBytes` is the GPU's, before any weights load.
  CudaExperts(const Artifact &artifact, const DeviceOptions &options, int64_t freeBytes, CUstream stream,
              Launcher launcher);
  ~CudaExperts() override;

  /// Pins the host's memory, and reads the weights into it.
  void load(const Artifact &artifact);

  void hold(const EngineSizes &sizes, int64_t usedBytes) override;
  void releasePools() override;
  void prepareStep() override;
  std::byte *locate(const Address &address) const override;
  int64_t heldBytes() const override { return plan.offload.heldBytes(share); }
  ExpertTraffic traffic() const override { return finishedTraffic; }

  int threads() const { return host->threads(); }
  /// What `releasePools` would free.
  int64_t poolBytes() const { return allocatedBytes; }

  void run(std::span<const BoundLaunch> launches);
  /// Has the host serve these jobs, which `launch` puts on the stream.
  void handOver(std::span<const HostJob> jobs, const std::function<void()> &launch);
  static std::vector<HostJob> jobsOf(std::span<const BoundLaunch> launches);
  /// Throws where the hand-over has failed.
  void awaitHost();

private:
  /// An expert on its way to a seat.
  struct Move {
    int pool, expert, seat;
    int leaving = ExpertChoice::kNoSeat;
  };

  std::byte *allocate(int64_t bytes, Resources &owner) const;
  void pin(std::span<std::byte> memory, unsigned flags);
  double shareBeside(const EngineSizes &sizes, int64_t usedBytes) const;
  int firstSeatOf(int pool) const { return streams ? plan.offload.pools[pool].layerExperts : 0; }
  void publishPlaces();
  void fillPools();

  void stage(const std::function<void()> &copies);
  void copyToStaging(int64_t hostOffset, int64_t bytes, std::byte *to) const;
  void land(std::span<const BoundLaunch> repacks);
  template <class Visit> void forEachStagedMatrix(Visit visit) const;
  void stageMoves();
  void landMoves();
  void stageLayer(const ExpertLayer &layer);
  void landLayer(const ExpertLayer &layer);

  const Driver driver;
  const Plan &plan;
  const DeviceOptions options;
  const int64_t freeBytes;
  CUstream stream, copyStream = nullptr;
  Launcher launcher;
  std::shared_ptr<HostExperts> host;
  Resources resources;
  HostWorker worker;
  CUevent stagingFilled = nullptr, stagingEmptied = nullptr;
  std::byte *mailbox = nullptr, *places = nullptr; ///< as the GPU reaches them
  ExpertTraffic finishedTraffic;

  // What depends on the engine's sizes.
  std::unique_ptr<Resources> poolMemory;
  std::vector<std::vector<std::byte *>> arrays; ///< by pool and matrix
  std::byte *staging = nullptr;
  int64_t allocatedBytes = 0;
  bool streams = false;
  double share = 0;
  std::vector<Move> moves; ///< those that are in staging
};

} // namespace mlac::cuda
