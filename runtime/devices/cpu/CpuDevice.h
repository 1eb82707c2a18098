#pragma once

#include "runtime/devices/Device.h"

namespace mlac {

std::unique_ptr<Device> openCpuDevice(const Artifact &artifact, int threads);

} // namespace mlac
