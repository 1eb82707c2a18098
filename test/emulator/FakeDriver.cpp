// A libcuda.so.1 whose GPU is the emulator, so that the tools' whole CUDA path runs without one.
//
// It ignores the cubins, and finds each kernel by name in the library that $EMULATED_KERNELS names: the artifact's
// sources, compiled for the host. Device memory starts as NaN and ends at a page that faults. $EMULATED_CAPABILITY,
// $EMULATED_DRIVER, $EMULATED_SMS, $EMULATED_MEMORY, $EMULATED_FREE and $EMULATED_INTEGRATED describe the GPU.
#include "abi/Step.h"
#include "runtime/devices/cuda/Driver.h"
#include "support/Arithmetic.h"
#include "support/Environment.h"
#include "test/emulator/Emulator.h"

#include <cstring>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <sys/mman.h>

using namespace mlac;

namespace {

constexpr int kInvalidValue = 1, kOutOfMemory = 2, kNotFound = 500;
constexpr int64_t kPageBytes = 4096;

using KernelFunction = void (*)(const KernelParameters &);
using Recording = std::vector<std::function<void()>>;

std::optional<Recording> capture;
std::map<void *, std::pair<void *, int64_t>> mappings; ///< by the address that was handed out
std::map<const void *, int> sharedLimits;
bool followsCollective = false;

int64_t setting(const char *variable, int64_t fallback) {
  const std::string text = environment(variable);
  return text.empty() ? fallback : std::stoll(text);
}

int64_t totalBytes() { return setting("EMULATED_MEMORY", int64_t{8} << 30); }

int allocate(void **address, size_t size) {
  const int64_t used = roundUp(static_cast<int64_t>(size), 16);
  const int64_t mapped = roundUp(used, kPageBytes) + kPageBytes;
  auto *start = static_cast<char *>(mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED)
    return kOutOfMemory;
  mprotect(start + mapped - kPageBytes, kPageBytes, PROT_NONE);
  *address = std::memset(start + mapped - kPageBytes - used, 0xff, used);
  mappings[*address] = {start, mapped};
  return 0;
}

int release(void *address) {
  const auto entry = mappings.extract(address);
  return entry ? munmap(entry.mapped().first, entry.mapped().second) : kInvalidValue;
}

int copy(void *to, const void *from, size_t size) {
  std::memcpy(to, from, size);
  return capture ? kInvalidValue : 0;
}

/// Work on the stream happens at once, unless a graph is capturing it.
int enqueue(const std::function<void()> &work) {
  if (capture)
    capture->push_back(work);
  else
    work();
  return 0;
}

template <class T> int answer(T *place, std::type_identity_t<T> value) {
  *place = value;
  return 0;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): the driver's own names.
extern "C" {

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int *version) { return answer(version, static_cast<int>(setting("EMULATED_DRIVER", 13000))); }
int cuGetErrorString(int, const char **text) { return answer(text, "the emulator refuses"); }
// NVRTC calls this without a check wherever it finds a driver.
int cuGetExportTable(const void **, const void *) { return kNotFound; }
int cuDeviceGetCount(int *count) { return answer(count, 1); }
int cuDeviceGet(int *device, int index) { return answer(device, index); }

int cuDeviceGetName(char *name, int size, int) {
  std::strncpy(name, "Emulated GPU", size);
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int) {
  const auto capability = static_cast<int>(setting("EMULATED_CAPABILITY", 80));
  if (attribute == cuda::kIntegrated)
    return answer(value, static_cast<int>(setting("EMULATED_INTEGRATED", 0)));
  if (attribute == cuda::kMultiprocessorCount)
    return answer(value, static_cast<int>(setting("EMULATED_SMS", 5)));
  if (attribute == cuda::kClockKilohertz || attribute == cuda::kMemoryKilohertz || attribute == cuda::kMemoryBusBits)
    return answer(value, attribute == cuda::kMemoryBusBits ? 256 : 1'000'000);
  return answer(value, attribute == cuda::kCapabilityMajor ? capability / 10 : capability % 10);
}

int cuDevicePrimaryCtxRetain(void **context, int) { return answer(context, nullptr); }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxSetCurrent(void *) { return 0; }

int cuMemGetInfo_v2(size_t *free, size_t *total) {
  *total = totalBytes();
  return answer(free, setting("EMULATED_FREE", totalBytes()));
}
int cuMemAlloc_v2(void **address, size_t size) { return allocate(address, size); }
int cuMemHostAlloc(void **address, size_t size, unsigned) { return allocate(address, size); }
int cuMemFree_v2(void *address) { return release(address); }
int cuMemFreeHost(void *address) { return release(address); }
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, void *) { return copy(to, from, size); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *) { return copy(to, from, size); }

int cuMemcpy2DAsync_v2(const cuda::RowCopy *rows, void *) {
  if (rows->rowBytes > std::min(rows->from.pitch, rows->to.pitch))
    return kInvalidValue;
  return enqueue([rows = *rows] {
    for (size_t row = 0; row < rows.rows; ++row)
      std::memcpy(rows.to.device + row * rows.to.pitch, rows.from.device + row * rows.from.pitch, rows.rowBytes);
  });
}

int cuModuleLoadData(void **module, const void *) {
  *module = dlopen(environment("EMULATED_KERNELS").c_str(), RTLD_NOW);
  return *module ? 0 : kNotFound;
}
int cuModuleUnload(void *) { return 0; }

int cuModuleGetFunction(void **function, void *module, const char *name) {
  *function = dlsym(module, name);
  return *function ? 0 : kNotFound;
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
  if (attribute != cuda::kMaxDynamicSharedBytes)
    return 0;
  const int64_t limit = cuda::architectureFor(static_cast<int>(setting("EMULATED_CAPABILITY", 80))).sharedBytes;
  return value > limit ? kInvalidValue : answer(&sharedLimits[function], value);
}

int cuLaunchKernelEx(const cuda::LaunchConfig *config, void *function, void **arguments, void **) {
  const bool overlapsCollective = std::exchange(followsCollective, false) && config->attributeCount > 0;
  if (static_cast<int>(config->sharedBytes) > sharedLimits[function] || overlapsCollective)
    return kInvalidValue;
  const auto run = [config = *config, function, parameters = *static_cast<const KernelParameters *>(arguments[0])] {
    emulator::launch(static_cast<int>(config.grid[0]), static_cast<int>(config.block[0]), config.sharedBytes,
                     [&] { reinterpret_cast<KernelFunction>(function)(parameters); });
  };
  return enqueue(run);
}

/// For FakeNccl.cpp.
int enqueueCollective(const std::function<void()> &work) {
  followsCollective = true;
  return enqueue(work);
}

int cuStreamCreate(void **stream, unsigned) { return answer(stream, nullptr); }
int cuStreamDestroy_v2(void *) { return 0; }

int cuStreamSynchronize(void *) {
  followsCollective = false;
  return capture ? kInvalidValue : 0;
}

int cuStreamQuery(void *stream) { return cuStreamSynchronize(stream); }

int cuStreamBeginCapture_v2(void *, int) {
  capture.emplace();
  return 0;
}

int cuStreamEndCapture(void *, Recording **graph) {
  if (!capture)
    return kInvalidValue;
  *graph = new Recording(std::move(*capture));
  capture.reset();
  return 0;
}

int cuGraphInstantiateWithFlags(Recording **executable, const Recording *graph, uint64_t) {
  return answer(executable, new Recording(*graph));
}

int cuGraphLaunch(const Recording *executable, void *) {
  for (const auto &run : *executable)
    run();
  return 0;
}

int cuGraphDestroy(const Recording *graph) {
  delete graph;
  return 0;
}
int cuGraphExecDestroy(const Recording *executable) { return cuGraphDestroy(executable); }
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
