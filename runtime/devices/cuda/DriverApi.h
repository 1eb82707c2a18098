// The CUDA driver's functions that mlac calls.
#pragma once

#include "support/SharedLibrary.h"

#include <bit>
#include <cstddef>

#include <cuda.h>

namespace mlac::cuda {

// NOLINTBEGIN(readability-identifier-naming): cuda.h renames many of these to end in _v2.
/// The functions that describe the GPUs. Every driver has them, so one that is too old can be refused by its version.
struct Inquiry {
  /// Loads and initialises the driver on first use; an Error says why it cannot.
  static const Inquiry &get();
  void check(CUresult status, const char *action) const;

  SharedLibrary library{"libcuda.so.1"};
  MLAC_IMPORT(cuInit);
  MLAC_IMPORT(cuDriverGetVersion);
  MLAC_IMPORT(cuGetErrorString);
  MLAC_IMPORT(cuDeviceGetCount);
  MLAC_IMPORT(cuDeviceGet);
  MLAC_IMPORT(cuDeviceGetName);
  MLAC_IMPORT(cuDeviceGetAttribute);
  MLAC_IMPORT(cuDeviceTotalMem);
};

struct Driver : Inquiry {
  Driver() : Inquiry(get()) {}

  MLAC_IMPORT(cuDevicePrimaryCtxRetain);
  MLAC_IMPORT(cuDevicePrimaryCtxRelease);
  MLAC_IMPORT(cuCtxSetCurrent);
  MLAC_IMPORT(cuMemGetInfo);
  MLAC_IMPORT(cuMemAlloc);
  MLAC_IMPORT(cuMemFree);
  MLAC_IMPORT(cuMemHostAlloc);
  MLAC_IMPORT(cuMemFreeHost);
  MLAC_IMPORT(cuMemHostRegister);
  MLAC_IMPORT(cuMemHostUnregister);
  MLAC_IMPORT(cuMemHostGetDevicePointer);
  MLAC_IMPORT(cuMemcpyHtoDAsync);
  MLAC_IMPORT(cuMemcpyDtoHAsync);
  MLAC_IMPORT(cuMemcpyDtoDAsync);
  MLAC_IMPORT(cuMemcpy2DAsync);
  MLAC_IMPORT(cuModuleLoadData);
  MLAC_IMPORT(cuModuleUnload);
  MLAC_IMPORT(cuModuleGetFunction);
  MLAC_IMPORT(cuFuncSetAttribute);
  MLAC_IMPORT(cuLaunchKernelEx);
  MLAC_IMPORT(cuStreamCreate);
  MLAC_IMPORT(cuStreamDestroy);
  MLAC_IMPORT(cuStreamSynchronize);
  MLAC_IMPORT(cuStreamQuery);
  MLAC_IMPORT(cuStreamWaitEvent);
  MLAC_IMPORT(cuEventCreate);
  MLAC_IMPORT(cuEventDestroy);
  MLAC_IMPORT(cuEventRecord);
  MLAC_IMPORT(cuStreamBeginCapture);
  MLAC_IMPORT(cuStreamEndCapture);
  MLAC_IMPORT(cuGraphInstantiateWithFlags);
  MLAC_IMPORT(cuGraphUpload);
  MLAC_IMPORT(cuGraphLaunch);
  MLAC_IMPORT(cuGraphDestroy);
  MLAC_IMPORT(cuGraphExecDestroy);
};
// NOLINTEND(readability-identifier-naming)

// The host and the GPUs share one address space, in which the driver counts with integers.
inline CUdeviceptr addressOf(const void *pointer) { return std::bit_cast<CUdeviceptr>(pointer); }
inline std::byte *pointerTo(CUdeviceptr address) { return std::bit_cast<std::byte *>(address); }

} // namespace mlac::cuda
