#pragma once

#include "codegen/Backend.h"
#include "runtime/devices/cuda/Driver.h"

namespace mlac {

struct CudaBackendOptions {
  cuda::Architecture target;
  std::optional<cuda::Gpu> gpu; ///< where the artifact is meant for this machine
  Path nvrtc;                   ///< empty to search for it
  Path kernelFolder;            ///< its templates replace the embedded ones of the same names
};

std::unique_ptr<Backend> createCudaBackend(const CudaBackendOptions &options);

} // namespace mlac
