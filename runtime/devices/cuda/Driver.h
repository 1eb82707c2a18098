// The few CUDA driver functions that mlac calls. They are declared here so that building needs no CUDA toolkit.
#pragma once

#include "abi/Targets.h"
#include "support/SharedLibrary.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace mlac::cuda {

using Status = int;
using Context = struct OpaqueContext *;
using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;
using Stream = struct OpaqueStream *;
using Event = struct OpaqueEvent *;
using Graph = struct OpaqueGraph *;
using ExecutableGraph = struct OpaqueExecutableGraph *;

// The values of cuda.h's enumerations.
constexpr int kMultiprocessorCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76;
constexpr int kIntegrated = 18, kPciBus = 33, kPciDomain = 50;
constexpr int kClockKilohertz = 13, kMemoryKilohertz = 36, kMemoryBusBits = 37;
constexpr int kMaxDynamicSharedBytes = 8, kPreferredSharedCarveout = 9;
constexpr int kProgrammaticStreamSerialization = 6;
constexpr unsigned kNonBlockingStream = 1, kMappedHostMemory = 2;
constexpr int kThreadLocalCapture = 1;
constexpr int kDeviceMemory = 2;
constexpr Status kNotReady = 600;

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};
static_assert(sizeof(LaunchAttribute) == 72 && offsetof(LaunchAttribute, value) == 8);

struct LaunchConfig {
  unsigned grid[3], block[3];
  unsigned sharedBytes;
  Stream stream;
  const LaunchAttribute *attributes;
  unsigned attributeCount;
};

/// CUDA_MEMCPY2D.
struct RowCopy {
  struct Side {
    size_t x = 0, y = 0;
    int memoryType = kDeviceMemory;
    void *host = nullptr;
    std::byte *device = nullptr;
    void *array = nullptr;
    size_t pitch = 0;
  };

  Side from, to;
  size_t rowBytes, rows;
};
static_assert(sizeof(RowCopy) == 128);

/// The functions that describe the GPUs. Every driver has them, so one that is too old can be refused by its version.
struct Inquiry {
  /// Loads and initialises the driver on first use; an Error says why it cannot.
  static const Inquiry &get();
  void check(Status status, const char *action) const;

  SharedLibrary library{"libcuda.so.1"};
  Status (*init)(unsigned) = library["cuInit"];
  Status (*getVersion)(int *) = library["cuDriverGetVersion"];
  Status (*getErrorString)(Status, const char **) = library["cuGetErrorString"];
  Status (*getDeviceCount)(int *) = library["cuDeviceGetCount"];
  Status (*getDevice)(int *, int) = library["cuDeviceGet"];
  Status (*getDeviceName)(char *, int, int) = library["cuDeviceGetName"];
  Status (*getDeviceAttribute)(int *, int, int) = library["cuDeviceGetAttribute"];
};

/// dlsym does not apply cuda.h's renaming macros, so each `_v2` is spelt out.
struct Driver : Inquiry {
  Driver() : Inquiry(get()) {}

  Status (*retainContext)(Context *, int) = library["cuDevicePrimaryCtxRetain"];
  Status (*releaseContext)(int) = library["cuDevicePrimaryCtxRelease_v2"];
  Status (*setContext)(Context) = library["cuCtxSetCurrent"];
  Status (*getMemoryInfo)(size_t *, size_t *) = library["cuMemGetInfo_v2"];
  Status (*allocate)(std::byte **, size_t) = library["cuMemAlloc_v2"];
  Status (*free)(std::byte *) = library["cuMemFree_v2"];
  Status (*allocateOnHost)(std::byte **, size_t, unsigned) = library["cuMemHostAlloc"];
  Status (*freeOnHost)(std::byte *) = library["cuMemFreeHost"];
  Status (*upload)(std::byte *, const std::byte *, size_t, Stream) = library["cuMemcpyHtoDAsync_v2"];
  Status (*download)(std::byte *, const std::byte *, size_t, Stream) = library["cuMemcpyDtoHAsync_v2"];
  Status (*copyRows)(const RowCopy *, Stream) = library["cuMemcpy2DAsync_v2"];
  Status (*loadModule)(Module *, const void *) = library["cuModuleLoadData"];
  Status (*unloadModule)(Module) = library["cuModuleUnload"];
  Status (*getFunction)(Function *, Module, const char *) = library["cuModuleGetFunction"];
  Status (*setFunctionAttribute)(Function, int, int) = library["cuFuncSetAttribute"];
  Status (*launch)(const LaunchConfig *, Function, const void **, void **) = library["cuLaunchKernelEx"];
  Status (*createStream)(Stream *, unsigned) = library["cuStreamCreate"];
  Status (*destroyStream)(Stream) = library["cuStreamDestroy_v2"];
  Status (*synchronise)(Stream) = library["cuStreamSynchronize"];
  Status (*queryStream)(Stream) = library["cuStreamQuery"];
  Status (*beginCapture)(Stream, int) = library["cuStreamBeginCapture_v2"];
  Status (*endCapture)(Stream, Graph *) = library["cuStreamEndCapture"];
  Status (*instantiateGraph)(ExecutableGraph *, Graph, uint64_t) = library["cuGraphInstantiateWithFlags"];
  Status (*launchGraph)(ExecutableGraph, Stream) = library["cuGraphLaunch"];
  Status (*destroyGraph)(Graph) = library["cuGraphDestroy"];
  Status (*destroyExecutableGraph)(ExecutableGraph) = library["cuGraphExecDestroy"];
};

struct Gpu {
  int handle = 0;
  std::string name;
  int capability = 0; ///< 90 for sm_90
  int multiprocessors = 0;
  int driverVersion = 0; ///< 1000 * major + 10 * minor
  int64_t place = 0;     ///< on the host's buses, whatever its index in this process

  static int count();
  /// An Error says why there is none.
  static Gpu at(int index);
  static std::optional<Gpu> first();
  void checkSupported() const;

  int attribute(int which) const;
  /// In a second, at the highest clocks. The operations are the tensor cores', on 16 bits with sums in 32.
  double peakBytes() const;
  double peakOperations() const;
};

} // namespace mlac::cuda
