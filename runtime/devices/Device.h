#pragma once

#include "abi/Step.h"
#include "runtime/engine/EngineSizes.h"
#include "runtime/profile/Profile.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace mlac {

class Artifact;
class OffloadedExperts;

/// A launch with its grid and addresses worked out for one step.
struct BoundLaunch {
  int kernel = 0;
  int blocks = 0;
  KernelParameters parameters = {};
  const Collective *collective = nullptr; ///< runs in place of the kernel, on `blocks` rows at the first pointer
  std::optional<int> starts = {};
  std::optional<ExpertLayer> streams = {};
  int64_t weightBytes = 0; ///< as far as the plan fixes them
};

/// Nothing where the launch has no blocks in this step.
std::optional<BoundLaunch> bindLaunch(const Launch &launch, const Step &step,
                                      const std::function<std::byte *(const Address &)> &locate);

struct DeviceOptions {
  int index = 0;       ///< which GPU; the further ranks on a host take the next ones
  int threads = 0;     ///< on a CPU; 0 is all that are available, or a rank's share of them
  bool serial = false; ///< on a GPU, start no kernel before the last has ended
  /// The share of offloaded experts that a GPU holds. By default, as many as fit.
  std::optional<double> gpuExperts = {};
  int64_t memoryBytes = 0; ///< caps weights, held experts, scratch and cache together; 0 goes by the free memory
};

/// A GPU or the CPU, with one artifact's kernels loaded. Work happens in the order of the calls, but may lag behind
/// them until `finish`. Memory lasts until it is released, or as long as the device.
class Device {
public:
  /// Refuses an artifact that this machine cannot run. Several ranks open their devices together.
  static std::unique_ptr<Device> open(const Artifact &artifact, const DeviceOptions &options);
  virtual ~Device() = default;

  /// Directs the calling thread's further calls to this device. Opening it has done that for the thread that did.
  virtual void makeCurrent() {}

  virtual std::string name() const = 0;
  virtual int processors() const = 0;
  /// Of several ranks, the least that any has.
  virtual DeviceMemory memory() const = 0;
  /// Measured anew, and on this rank alone. Pools of experts count as free, since they give way.
  virtual int64_t freeBytesNow() const = 0;
  /// Null unless the plan offloads them.
  virtual OffloadedExperts *experts() const { return nullptr; }
  virtual DeviceLimits limits() const { return {}; }

  virtual std::byte *allocate(int64_t bytes) = 0;
  /// Memory that the host and kernels both reach at the returned address.
  virtual std::byte *allocateOnHost(int64_t bytes) = 0;
  /// Frees what either of those returned. No work may still use it.
  virtual void release(std::byte *address) noexcept = 0;
  /// Checks the whole file. Kernels will read only the first `bytes` of it.
  virtual const std::byte *loadWeights(const Artifact &artifact, int64_t bytes) = 0;

  /// `from` stays as it is until `finish`. The copy is quickest if it comes from `allocateOnHost`.
  virtual void upload(std::span<const std::byte> from, std::byte *to) = 0;
  /// Waits for the data.
  virtual void download(const std::byte *from, std::span<std::byte> to) = 0;
  /// Within the device, between places that do not overlap.
  virtual void copy(std::span<const std::byte> from, std::byte *to) = 0;

  virtual void run(std::span<const BoundLaunch> launches) = 0;
  /// Returns a cheaper way to run the same launches many times. It must not outlive the device.
  virtual std::function<void()> record(std::vector<BoundLaunch> launches) = 0;
  virtual void finish() = 0;
  /// Runs the launches as a recording would, and waits for the times of those that are kernels.
  virtual std::vector<LaunchTimes> time(std::vector<BoundLaunch> launches) = 0;
};

} // namespace mlac
