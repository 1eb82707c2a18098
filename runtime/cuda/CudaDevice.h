#pragma once

#include "runtime/Device.h"

namespace mlac {

std::unique_ptr<Device> openCudaDevice(const Artifact &artifact, const DeviceOptions &options);

} // namespace mlac
