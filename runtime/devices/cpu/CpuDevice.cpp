#include "runtime/devices/cpu/CpuDevice.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/devices/cpu/CpuFeatures.h"
#include "runtime/devices/cpu/ThreadPool.h"
#include "runtime/devices/ranks/Collectives.h"
#include "runtime/devices/ranks/Ranks.h"
#include "support/Cgroups.h"
#include "support/Error.h"
#include "support/Parallel.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>

#include <sys/mman.h>

namespace mlac {
namespace {

void checkProcessor(const Artifact &artifact) {
  const Manifest &manifest = artifact.manifest();
  const char *remedy = artifact.plan().offloads() ? ". Compile the model again here"
                                                  : ". Compile the model again here with --arch native";
  if (manifest.machine != hostMachine())
    fail(artifact.folder().string(), " was built for ", manifest.machine, ", and this machine is ", hostMachine(),
         remedy);
  const std::vector<std::string> present = hostCpuFeatures();
  for (const std::string &feature : manifest.cpuFeatures)
    if (std::ranges::find(present, feature) == present.end())
      fail(artifact.folder().string(), " was built for a processor with ", feature, ", which this one lacks",
           feature.starts_with("amx") ? " or its Linux withholds" : "", remedy);
}

/// Ranks that mpirun has not bound to processors of their own divide the host's.
int defaultThreads(const Ranks *ranks) {
  const int host = static_cast<int>(std::thread::hardware_concurrency());
  return ranks ? std::clamp(std::min(host, cgroups::processorQuota().value_or(host)) / ranks->countOnHost(), 1,
                            availableThreads())
               : availableThreads();
}

class MpiTransport final : public Transport {
public:
  explicit MpiTransport(Ranks *ranks) : ranks(ranks) {}

  void copyRows(Rows from, Rows to, int64_t bytes, int64_t count) override {
    for (int64_t row = 0; row < count; ++row)
      std::copy_n(from.start + row * from.stride, bytes, to.start + row * to.stride);
  }
  void allReduce(std::span<float> values) override { ranks->allReduce(values); }
  void allGather(std::span<const std::byte>, std::span<std::byte> parts) override { ranks->allGather(parts); }

private:
  Ranks *ranks;
};

class CpuDevice final : public Device {
public:
  CpuDevice(const Artifact &artifact, Ranks *ranks, int threads)
      : pool(threads > 0 ? threads : defaultThreads(ranks)), transport(ranks),
        staging(Collectives::stagingBytes(artifact.plan())),
        collectives(transport, ranks ? ranks->own() : 0, !ranks, staging),
        freeBytes(ranks ? ranks->least(cgroups::availableMemory() / ranks->countOnHost())
                        : cgroups::availableMemory()) {
    // The image is position-independent and calls nothing outside itself, so copying it is all the loading it needs.
    const std::string image = artifact.read(cpuImageFile());
    std::byte *code = allocate(std::ssize(image));
    std::memcpy(code, image.data(), image.size());
    if (mprotect(code, image.size(), PROT_READ | PROT_EXEC) != 0)
      fail("cannot make the kernels executable: ", lastSystemError());
    __builtin___clear_cache(reinterpret_cast<char *>(code), reinterpret_cast<char *>(code + image.size()));
    for (const Kernel &kernel : artifact.plan().cpuKernels()) {
      if (kernel.entry < 0 || kernel.entry >= std::ssize(image))
        fail(artifact.folder().string(), " is damaged: the kernel ", kernel.name, " lies outside the code");
      kernels.push_back(reinterpret_cast<Entry>(code + kernel.entry));
    }
  }

  std::string name() const override { return concat("CPU (", pool.threads(), " threads)"); }
  int processors() const override { return pool.threads(); }
  DeviceMemory memory() const override { return {name(), freeBytes, false}; }
  int64_t freeBytesNow() const override { return cgroups::availableMemory(); }

  std::byte *allocate(int64_t bytes) override {
    const size_t size = std::max<int64_t>(bytes, 1);
    void *address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED)
      fail("cannot allocate ", formatBytes(bytes), ": ", lastSystemError());
    mappings.try_emplace(address, address, [size](void *start) { munmap(start, size); });
    return static_cast<std::byte *>(address);
  }

  std::byte *allocateOnHost(int64_t bytes) override { return allocate(bytes); }
  void release(std::byte *address) noexcept override { mappings.erase(address); }

  const std::byte *loadWeights(const Artifact &artifact, int64_t) override { return artifact.mapWeights().data(); }

  void upload(std::span<const std::byte> from, std::byte *to) override { std::ranges::copy(from, to); }
  void download(const std::byte *from, std::span<std::byte> to) override { std::copy_n(from, to.size(), to.begin()); }
  void copy(std::span<const std::byte> from, std::byte *to) override { upload(from, to); }

  void run(std::span<const BoundLaunch> launches) override {
    for (const BoundLaunch &launch : launches)
      if (launch.collective)
        collectives.run(*launch.collective, static_cast<std::byte *>(launch.parameters.pointers[0]), launch.blocks);
      else
        pool.run(launch.blocks, [&](int block) { kernels[launch.kernel](&launch.parameters, block); });
  }

  std::function<void()> record(std::vector<BoundLaunch> launches) override {
    return [this, launches = std::move(launches)] { run(launches); };
  }

  void finish() override {}

  std::vector<LaunchTimes> time(std::vector<BoundLaunch> launches) override {
    const auto now = []() -> uint64_t {
      return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    };
    std::vector<LaunchTimes> times;
    for (const BoundLaunch &launch : launches) {
      const uint64_t start = now();
      run({&launch, 1});
      if (!launch.collective)
        times.push_back({start, now()});
    }
    return times;
  }

private:
  using Entry = void (*)(const KernelParameters *parameters, int64_t block);

  std::map<void *, std::shared_ptr<void>> mappings;
  std::vector<Entry> kernels;
  ThreadPool pool;
  MpiTransport transport;
  std::vector<std::byte> staging;
  Collectives collectives;
  int64_t freeBytes;
};

} // namespace

std::unique_ptr<Device> openCpuDevice(const Artifact &artifact, int threads) {
  checkProcessor(artifact);
  return std::make_unique<CpuDevice>(artifact, artifact.ranks(), threads);
}

} // namespace mlac
