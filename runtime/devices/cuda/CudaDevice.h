#pragma once

#include "runtime/devices/Device.h"

namespace mlac {

std::unique_ptr<Device> openCudaDevice(const Artifact &artifact, const DeviceOptions &options);

} // namespace mlac
