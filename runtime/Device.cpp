#include "runtime/Device.h"

#include "runtime/Artifact.h"
#include "runtime/cpu/CpuDevice.h"
#include "runtime/cuda/CudaDevice.h"
#include "runtime/support/Error.h"

namespace mlac {

std::unique_ptr<Device> Device::open(const Artifact &artifact, const DeviceOptions &options) {
  const std::string &target = artifact.manifest().target;
  if (target == "cuda")
    return openCudaDevice(artifact, options.index);
  if (target == "cpu")
    return openCpuDevice(artifact, options.threads);
  fail(artifact.folder().string(), " was built for the unknown target '", target, "'");
}

} // namespace mlac
