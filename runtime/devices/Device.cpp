#include "runtime/devices/Device.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/devices/cpu/CpuDevice.h"
#include "runtime/devices/cuda/CudaDevice.h"
#include "runtime/devices/ranks/Ranks.h"
#include "support/Checksum.h"
#include "support/Error.h"

#include <algorithm>
#include <limits>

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
  if (options.gpuExperts && !artifact.plan().offloads())
    fail("--gpu-experts is for a model whose experts are offloaded, and ", artifact.folder().string(),
         " was compiled without --offload experts");
  if (target == "cuda")
    return openCudaDevice(artifact, options);
  if (target == "cpu")
    return openCpuDevice(artifact, options.threads);
  fail(artifact.folder().string(), " was built for the unknown target '", target, "'");
}

} // namespace

std::optional<BoundLaunch> bindLaunch(const Launch &launch, const Step &step,
                                      const std::function<std::byte *(const Address &)> &locate) {
  BoundLaunch bound = {launch.kernel,           0,
                       {step, {}, {}, nullptr}, launch.collective ? &*launch.collective : nullptr,
                       launch.starts,           launch.streams};
  bound.weightBytes = launch.weightBytes;
  for (const Selection &selection : launch.selections)
    bound.weightBytes += selection.count * selection.bytesEach;
  for (size_t part = 0; part < launch.blocks.size(); ++part) {
    const int64_t blocks = launch.blocks[part].evaluate(step);
    if (blocks < 0 || blocks > std::numeric_limits<int>::max() - bound.blocks)
      fail("the launch for ", launch.label, " would have ", blocks, " blocks");
    bound.blocks += bound.parameters.blocks[part] = static_cast<int>(blocks);
  }
  std::ranges::transform(launch.pointers, bound.parameters.pointers, std::cref(locate));
  return bound.blocks > 0 ? std::optional(bound) : std::nullopt;
}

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
