#include "runtime/devices/Device.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/devices/cpu/CpuDevice.h"
#include "runtime/devices/cuda/CudaDevice.h"
#include "runtime/devices/ranks/Ranks.h"
#include "support/Checksum.h"
#include "support/Error.h"

namespace mlac {
namespace {

/// Shards of two compiles would run, and give nonsense.
void checkSameArtifact(const Artifact &artifact, Ranks &ranks) {
  const std::string own = digestOf(artifact.manifest().serialise());
  std::string leaders = own;
  ranks.broadcast(std::as_writable_bytes(std::span(leaders)));
  if (own != leaders)
    fail(artifact.folder().string(), " is not the artifact that rank 0 has. Copy the same one to every host");
}

std::unique_ptr<Device> openForTarget(const Artifact &artifact, const DeviceOptions &options) {
  const std::string &target = artifact.manifest().target;
  if (target == "cuda")
    return openCudaDevice(artifact, options);
  if (target == "cpu")
    return openCpuDevice(artifact, options.threads);
  fail(artifact.folder().string(), " was built for the unknown target '", target, "'");
}

} // namespace

std::unique_ptr<Device> Device::open(const Artifact &artifact, const DeviceOptions &options) {
  Ranks *ranks = artifact.ranks();
  if (!ranks)
    return openForTarget(artifact, options);
  return ranks->inStep([&] {
    if (ranks->leads())
      ranks->order(Order::Open);
    checkSameArtifact(artifact, *ranks);
    return openForTarget(artifact, options);
  });
}

} // namespace mlac
