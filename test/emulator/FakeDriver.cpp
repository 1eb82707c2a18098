// A libcuda.so.1 whose GPU is the emulator, so that the tools' whole CUDA path runs without one.
//
// It ignores the cubins, and finds each kernel by name in the library that $EMULATED_KERNELS names: the artifact's
// sources, compiled for the host. Device memory starts as NaN and ends at a page that faults. $EMULATED_CAPABILITY,
// $EMULATED_DRIVER, $EMULATED_SMS, $EMULATED_MEMORY, $EMULATED_FREE and $EMULATED_INTEGRATED describe the GPU.
// $EMULATED_PINNABLE is the most bytes that one call may pin.
//
// It refuses any flag or attribute but those that mlac means to pass.
#include "abi/Step.h"
#include "abi/Targets.h"
#include "runtime/devices/cuda/DriverApi.h"
#include "support/Arithmetic.h"
#include "support/Environment.h"
#include "test/emulator/Emulator.h"

#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <sys/mman.h>

using namespace mlac;

namespace {

constexpr int64_t kPageBytes = 4096;

using KernelFunction = void (*)(const KernelParameters &);
using Recording = std::vector<std::function<void()>>;

std::optional<Recording> capture;
std::map<void *, std::pair<void *, int64_t>> mappings; ///< by the address that was handed out
std::map<void *, unsigned> registrations;              ///< their flags
std::map<const void *, int> sharedLimits;
bool followsCollective = false;
int executableGraphs = 0;

int64_t setting(const char *variable, int64_t fallback) {
  const std::string text = environment(variable);
  return text.empty() ? fallback : std::stoll(text);
}

int64_t totalBytes() { return setting("EMULATED_MEMORY", int64_t{8} << 30); }

CUresult validIf(bool condition) { return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

CUresult allocate(void **address, size_t size) {
  const int64_t used = roundUp(static_cast<int64_t>(size), 16);
  const int64_t mapped = roundUp(used, kPageBytes) + kPageBytes;
  auto *start = static_cast<char *>(mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED)
    return CUDA_ERROR_OUT_OF_MEMORY;
  mprotect(start + mapped - kPageBytes, kPageBytes, PROT_NONE);
  *address = std::memset(start + mapped - kPageBytes - used, 0xff, used);
  mappings[*address] = {start, mapped};
  return CUDA_SUCCESS;
}

CUresult release(void *address) {
  const auto entry = mappings.extract(address);
  return validIf(entry && munmap(entry.mapped().first, entry.mapped().second) == 0);
}

CUresult copy(void *to, const void *from, size_t size) {
  std::memcpy(to, from, size);
  return validIf(!capture);
}

/// Work on the stream happens at once, unless a graph is capturing it.
CUresult enqueue(const std::function<void()> &work) {
  if (capture)
    capture->push_back(work);
  else
    work();
  return CUDA_SUCCESS;
}

template <class T> CUresult answer(T *place, std::type_identity_t<T> value) {
  *place = value;
  return CUDA_SUCCESS;
}

} // namespace

// cuda.h has declared these, so a definition that differs from the real one does not compile.
// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): the driver's own names.
extern "C" {

struct CUgraph_st {
  Recording work;
};
struct CUgraphExec_st {
  Recording work;
};

CUresult cuInit(unsigned flags) { return validIf(flags == 0); }
CUresult cuDriverGetVersion(int *version) {
  return answer(version, static_cast<int>(setting("EMULATED_DRIVER", 13000)));
}
CUresult cuGetErrorString(CUresult, const char **text) { return answer(text, "the emulator refuses"); }
// NVRTC calls this without a check wherever it finds a driver.
CUresult cuGetExportTable(const void **, const CUuuid *) { return CUDA_ERROR_NOT_FOUND; }
CUresult cuDeviceGetCount(int *count) { return answer(count, 1); }
CUresult cuDeviceGet(CUdevice *device, int index) { return answer(device, index); }

CUresult cuDeviceGetName(char *name, int size, CUdevice) {
  std::strncpy(name, "Emulated GPU", size);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  const auto capability = static_cast<int>(setting("EMULATED_CAPABILITY", 80));
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return answer(value, capability / 10);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return answer(value, capability % 10);
  case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    return answer(value, static_cast<int>(setting("EMULATED_INTEGRATED", 0)));
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return answer(value, static_cast<int>(setting("EMULATED_SMS", 5)));
  case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
  case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
    return answer(value, 1'000'000);
  case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
    return answer(value, 256);
  case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
  case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
    return answer(value, 0);
  default:
    return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return answer(bytes, totalBytes()); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) { return answer(context, nullptr); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  *total = totalBytes();
  return answer(free, setting("EMULATED_FREE", totalBytes()));
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  void *start = nullptr;
  const CUresult status = allocate(&start, size);
  *address = cuda::addressOf(start);
  return status;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
  return flags == CU_MEMHOSTALLOC_DEVICEMAP ? allocate(address, size) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFree(CUdeviceptr address) { return release(cuda::pointerTo(address)); }
CUresult cuMemFreeHost(void *address) { return release(address); }

CUresult cuMemHostRegister(void *address, size_t size, unsigned flags) {
  if (std::cmp_greater(size, setting("EMULATED_PINNABLE", INT64_MAX)))
    return CUDA_ERROR_OUT_OF_MEMORY;
  return validIf((flags | CU_MEMHOSTREGISTER_DEVICEMAP) == CU_MEMHOSTREGISTER_DEVICEMAP &&
                 (cuda::addressOf(address) | size) % kPageBytes == 0 && registrations.emplace(address, flags).second);
}
CUresult cuMemHostUnregister(void *address) { return validIf(registrations.erase(address) == 1); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr *mapped, void *address, unsigned flags) {
  *mapped = cuda::addressOf(address);
  return validIf(flags == 0 && registrations.contains(address) && registrations.at(address) != 0);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream) {
  return copy(cuda::pointerTo(to), from, size);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream) {
  return copy(to, cuda::pointerTo(from), size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream) {
  return ::copy(cuda::pointerTo(to), cuda::pointerTo(from), size);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream) {
  if (rows->srcMemoryType != CU_MEMORYTYPE_DEVICE || rows->dstMemoryType != CU_MEMORYTYPE_DEVICE ||
      rows->WidthInBytes > std::min(rows->srcPitch, rows->dstPitch))
    return CUDA_ERROR_INVALID_VALUE;
  return enqueue([rows = *rows] {
    for (size_t row = 0; row < rows.Height; ++row)
      std::memcpy(cuda::pointerTo(rows.dstDevice + (rows.dstY + row) * rows.dstPitch + rows.dstXInBytes),
                  cuda::pointerTo(rows.srcDevice + (rows.srcY + row) * rows.srcPitch + rows.srcXInBytes),
                  rows.WidthInBytes);
  });
}

CUresult cuModuleLoadData(CUmodule *module, const void *) {
  *module = static_cast<CUmodule>(dlopen(environment("EMULATED_KERNELS").c_str(), RTLD_NOW));
  return *module ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = static_cast<CUfunction>(dlsym(module, name));
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
    return validIf(attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value <= 100);
  const int64_t limit = cuda::architectureFor(static_cast<int>(setting("EMULATED_CAPABILITY", 80))).sharedBytes;
  return value > limit ? CUDA_ERROR_INVALID_VALUE : answer(&sharedLimits[function], value);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **) {
  const bool mayOverlap = !std::exchange(followsCollective, false);
  for (const CUlaunchAttribute &attribute : std::span(config->attrs, config->numAttrs))
    if (!mayOverlap || attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION ||
        attribute.value.programmaticStreamSerializationAllowed != 1)
      return CUDA_ERROR_INVALID_VALUE;
  if (static_cast<int>(config->sharedMemBytes) > sharedLimits[function] ||
      config->gridDimY * config->gridDimZ * config->blockDimY * config->blockDimZ != 1)
    return CUDA_ERROR_INVALID_VALUE;
  const auto run = [config = *config, function, parameters = *static_cast<const KernelParameters *>(arguments[0])] {
    emulator::launch(static_cast<int>(config.gridDimX), static_cast<int>(config.blockDimX), config.sharedMemBytes,
                     [&] { reinterpret_cast<KernelFunction>(function)(parameters); });
  };
  return enqueue(run);
}

/// For FakeNccl.cpp.
void enqueueCollective(const std::function<void()> &work) {
  followsCollective = true;
  enqueue(work);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  *stream = nullptr;
  return validIf(flags == CU_STREAM_NON_BLOCKING);
}
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream) {
  followsCollective = false;
  return validIf(!capture);
}

CUresult cuStreamQuery(CUstream stream) { return cuStreamSynchronize(stream); }

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  *event = nullptr;
  return validIf(flags == CU_EVENT_DISABLE_TIMING);
}
CUresult cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent, CUstream) { return validIf(!capture); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned flags) { return validIf(!capture && flags == 0); }

CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode mode) {
  capture.emplace();
  return validIf(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

CUresult cuStreamEndCapture(CUstream, CUgraph *graph) {
  if (!capture)
    return CUDA_ERROR_INVALID_VALUE;
  *graph = new CUgraph_st{std::move(*capture)};
  capture.reset();
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  if (flags != 0)
    return CUDA_ERROR_INVALID_VALUE;
  ++executableGraphs;
  return answer(executable, new CUgraphExec_st{graph->work});
}

CUresult cuGraphUpload(CUgraphExec, CUstream) { return validIf(!capture); }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream) {
  for (const auto &run : executable->work)
    run();
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  --executableGraphs;
  delete executable;
  return CUDA_SUCCESS;
}

// For tests that look for leaks.
int liveGraphs() { return executableGraphs; }
int liveAllocations() { return static_cast<int>(mappings.size()); }
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
