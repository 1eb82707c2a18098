#include "runtime/devices/cuda/CudaDevice.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/devices/cuda/CudaExperts.h"
#include "runtime/devices/cuda/Driver.h"
#include "runtime/devices/cuda/NcclTransport.h"
#include "runtime/devices/cuda/Pacing.h"
#include "support/Arithmetic.h"
#include "support/Cgroups.h"
#include "support/Checksum.h"
#include "support/Parallel.h"

#include <algorithm>
#include <utility>

namespace mlac {
namespace {

using namespace cuda;

class CudaDevice final : public Device {
public:
  CudaDevice(const Artifact &artifact, Gpu chosen, const Architecture &builtFor, const DeviceOptions &options)
      : gpu(std::move(chosen)) {
    driver.check(driver.cuDevicePrimaryCtxRetain(&context, gpu.handle), "open the GPU");
    resources.keep(gpu.handle, driver.cuDevicePrimaryCtxRelease);
    driver.check(driver.cuCtxSetCurrent(context), "open the GPU");
    stream = createStream(resources);
    // Only kernels built for sm_90 or later wait for their predecessor themselves. Graphs keep the edge since 12.3.
    overlapsLaunches = !options.serial && builtFor.hasDependentLaunch && gpu.driverVersion >= 12030;
    pacesTokens = overlapsLaunches && builtFor.hasWgmma;
    const bool cubinFits = builtFor.capability / 10 == gpu.capability / 10;
    for (const Kernel &kernel : artifact.plan().kernels)
      loadKernel(kernel, artifact.read(cubinFits ? cubinFile(kernel.name) : ptxFile(kernel.name)));
    connect(artifact);
    freeBytes = measureFreeBytes(artifact.ranks());
    if (!artifact.plan().offloads())
      return;
    if (options.gpuExperts)
      askedExpertBytes = artifact.plan().offload.heldBytes(*options.gpuExperts);
    const auto launchApart = [this](std::span<const BoundLaunch> launches) {
      startsApart = true;
      launchAll(launches);
    };
    offloaded = resources.keep(std::make_unique<CudaExperts>(artifact, options, freeBytes, stream, launchApart));
  }

  ~CudaDevice() override { driver.cuCtxSetCurrent(context); }

  void makeCurrent() override { driver.check(driver.cuCtxSetCurrent(context), "open the GPU"); }
  std::string name() const override {
    return offloaded ? concat(gpu.name, " and CPU (", offloaded->threads(), " threads)") : gpu.name;
  }
  int processors() const override { return gpu.multiprocessors; }

  DeviceMemory memory() const override {
    return {gpu.name, freeBytes, true, askedExpertBytes.value_or(0), offloaded && !askedExpertBytes};
  }
  int64_t freeBytesNow() const override { return measureFreeBytes(nullptr) + (offloaded ? offloaded->poolBytes() : 0); }
  OffloadedExperts *experts() const override { return offloaded; }

  DeviceLimits limits() const override { return {gpu.peakBytes(), gpu.peakOperations()}; }

  std::byte *allocate(int64_t bytes) override {
    CUdeviceptr address = 0;
    driver.check(driver.cuMemAlloc(&address, std::max<int64_t>(bytes, 1)),
                 concat("allocate ", formatBytes(bytes)).c_str());
    return pointerTo(resources.keep(address, driver.cuMemFree, pointerTo(address)));
  }

  std::byte *allocateOnHost(int64_t bytes) override { return allocatePinned(bytes, resources); }

  void release(std::byte *address) noexcept override {
    driver.cuCtxSetCurrent(context);
    resources.releaseAt(address);
  }

  /// Each thread reads a piece into pinned memory, and hashes it while it crosses to the GPU.
  const std::byte *loadWeights(const Artifact &artifact, int64_t bytes) override {
    if (offloaded)
      offloaded->load(artifact);
    const File file = File::open(artifact.weightsPath());
    const int64_t fileBytes = artifact.plan().weightBytes;
    std::byte *weights = allocate(bytes);
    Checksum checksum(fileBytes);

    constexpr int64_t kMaxReaders = 12; // more than enough to fill a PCIe 5 link
    const int64_t readers = std::min({kMaxReaders, int64_t{availableThreads()}, checksum.pieces()});
    Resources temporary;
    std::byte *staging = allocatePinned(std::min(fileBytes, readers * Checksum::kPieceBytes), temporary);
    std::vector<CUstream> streams(readers);
    std::ranges::generate(streams, [&] { return createStream(temporary); });

    parallelFor(readers, static_cast<int>(readers), [&](int64_t reader, int) {
      makeCurrent();
      for (int64_t index = reader; index < checksum.pieces(); index += readers) {
        const int64_t offset = index * Checksum::kPieceBytes;
        const std::span piece(staging + reader * Checksum::kPieceBytes,
                              std::min(fileBytes - offset, Checksum::kPieceBytes));
        file.read(offset, piece);
        if (const int64_t wanted = std::min(bytes - offset, std::ssize(piece)); wanted > 0)
          driver.check(driver.cuMemcpyHtoDAsync(addressOf(weights + offset), piece.data(), wanted, streams[reader]),
                       "copy the weights");
        checksum.addPiece(index, piece);
        driver.check(driver.cuStreamSynchronize(streams[reader]), "copy the weights");
      }
    });
    artifact.checkWeights(checksum.text());
    return weights;
  }

  void upload(std::span<const std::byte> from, std::byte *to) override {
    driver.check(driver.cuMemcpyHtoDAsync(addressOf(to), from.data(), from.size(), stream), "copy to the GPU");
  }

  void download(const std::byte *from, std::span<std::byte> to) override {
    driver.check(driver.cuMemcpyDtoHAsync(to.data(), addressOf(from), to.size(), stream), "copy from the GPU");
    finish();
  }

  void copy(std::span<const std::byte> from, std::byte *to) override {
    driver.check(driver.cuMemcpyDtoDAsync(addressOf(to), addressOf(from.data()), from.size(), stream),
                 "copy within the GPU");
  }

  void run(std::span<const BoundLaunch> launches) override {
    offloaded ? offloaded->run(launches) : launchAll(launches);
  }

  std::function<void()> record(std::vector<BoundLaunch> launches) override {
    // What a step streams depends on the experts that are held by then.
    if (std::ranges::any_of(launches, [](const BoundLaunch &launch) { return launch.streams.has_value(); }))
      return [this, launches = std::move(launches)] { run(launches); };
    Resources temporary;
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    driver.check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "record a step");
    launchAll(launches);
    driver.check(driver.cuStreamEndCapture(stream, &graph), "record a step");
    driver.check(driver.cuGraphInstantiateWithFlags(&executable, temporary.keep(graph, driver.cuGraphDestroy), 0),
                 "record a step");
    const std::shared_ptr<CUgraphExec_st> owner(executable, [this](CUgraphExec dropped) {
      driver.cuCtxSetCurrent(context); // any thread may drop a recording
      driver.cuGraphExecDestroy(dropped);
    });
    driver.check(driver.cuGraphUpload(executable, stream), "record a step");
    std::function<void()> replay = [this, owner] {
      driver.check(driver.cuGraphLaunch(owner.get(), stream), "replay a step");
    };
    if (!offloaded)
      return replay;
    return [this, replay, jobs = CudaExperts::jobsOf(launches)] { offloaded->handOver(jobs, replay); };
  }

  /// The driver's wait would spin, and take a core from the host's experts. The GPU may give up on the host as late
  /// as its last layer.
  void finish() override {
    if (offloaded)
      offloaded->awaitHost();
    transport->finish();
    if (offloaded)
      offloaded->awaitHost();
  }

  std::vector<LaunchTimes> time(std::vector<BoundLaunch> launches) override {
    std::vector<LaunchTimes> times(std::ranges::count(launches, nullptr, &BoundLaunch::collective));
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(times));
    std::byte *onDevice = allocate(std::ssize(bytes));
    upload(bytes, onDevice);
    for (auto *next = reinterpret_cast<LaunchTimes *>(onDevice); BoundLaunch &launch : launches)
      if (!launch.collective)
        launch.parameters.times = next++;
    // The first replay warms the caches. The second overwrites its times.
    const std::function<void()> replay = record(std::move(launches));
    replay();
    replay();
    download(onDevice, bytes);
    release(onDevice);
    return times;
  }

private:
  struct LoadedKernel {
    CUfunction function;
    unsigned threads, sharedBytes;
  };

  void launchAll(std::span<const BoundLaunch> launches) {
    CUlaunchAttribute overlap = {};
    overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    overlap.value.programmaticStreamSerializationAllowed = 1;
    const bool isPaced =
        pacesTokens && !launches.empty() && launches.front().parameters.step.tokens <= kMostPacedTokens;
    const std::vector<unsigned> pacedBytes = isPaced ? pacedBytesOf(launches) : std::vector<unsigned>();
    for (const BoundLaunch &launch : launches) {
      // NCCL's kernels do not follow the rules of dependent launch, so the next one starts only when they have ended.
      const bool overlaps = !std::exchange(startsApart, launch.collective != nullptr) && overlapsLaunches;
      if (launch.collective) {
        collectives->run(*launch.collective, static_cast<std::byte *>(launch.parameters.pointers[0]), launch.blocks);
        continue;
      }
      const LoadedKernel &kernel = kernels[launch.kernel];
      const int64_t blocks = isPaced ? roundUp(launch.blocks, gpu.multiprocessors) : launch.blocks;
      const CUlaunchConfig config = {.gridDimX = static_cast<unsigned>(blocks),
                                     .gridDimY = 1,
                                     .gridDimZ = 1,
                                     .blockDimX = kernel.threads,
                                     .blockDimY = 1,
                                     .blockDimZ = 1,
                                     .sharedMemBytes =
                                         isPaced ? pacedBytes[&launch - launches.data()] : kernel.sharedBytes,
                                     .hStream = stream,
                                     .attrs = &overlap,
                                     .numAttrs = overlaps ? 1U : 0U};
      void *parameters = const_cast<KernelParameters *>(&launch.parameters); // the driver only copies them
      driver.check(driver.cuLaunchKernelEx(&config, kernel.function, &parameters, nullptr), "launch a kernel");
    }
  }

  void connect(const Artifact &artifact) {
    Ranks *ranks = artifact.ranks();
    const int64_t bytes = std::max<int64_t>(Collectives::stagingBytes(artifact.plan()), kKiB);
    const std::span staging(allocate(bytes), bytes);
    transport = resources.keep(std::make_unique<NcclTransport>(stream, ranks));
    collectives = std::make_unique<Collectives>(*transport, ranks ? ranks->own() : 0, !ranks, staging);
    if (!ranks)
      return;
    // NCCL makes its links at their first use. That takes memory, which the cache must not count on.
    const int64_t part = bytes / ranks->count();
    transport->allReduce({reinterpret_cast<float *>(staging.data()), staging.size() / sizeof(float)});
    transport->allGather(staging.subspan(ranks->own() * part, part), staging.first(ranks->count() * part));
    transport->finish();
  }

  int64_t measureFreeBytes(Ranks *ranks) const {
    const int sharers = ranks ? ranks->countAlikeOnHost(gpu.place) : 1;
    size_t free = 0;
    size_t total = 0;
    driver.check(driver.cuMemGetInfo(&free, &total), "tell the free memory");
    // Where the GPU shares the host's memory, the driver counts cached files as used, though the system can drop them.
    if (gpu.isIntegrated())
      free = std::min<size_t>(total, cgroups::availableMemory());
    return ranks ? ranks->least(static_cast<int64_t>(free) / sharers) : static_cast<int64_t>(free);
  }

  CUstream createStream(Resources &owner) const {
    CUstream created = nullptr;
    driver.check(driver.cuStreamCreate(&created, CU_STREAM_NON_BLOCKING), "create a stream");
    return owner.keep(created, driver.cuStreamDestroy);
  }

  std::byte *allocatePinned(int64_t bytes, Resources &owner) const {
    void *address = nullptr;
    driver.check(driver.cuMemHostAlloc(&address, std::max<int64_t>(bytes, 1), CU_MEMHOSTALLOC_DEVICEMAP),
                 "pin host memory");
    return static_cast<std::byte *>(owner.keep(address, driver.cuMemFreeHost, address));
  }

  std::vector<unsigned> pacedBytesOf(std::span<const BoundLaunch> launches) const {
    std::vector<PacedLaunch> paced;
    for (const BoundLaunch &launch : launches)
      paced.push_back({launch.collective ? 0 : kernels[launch.kernel].sharedBytes, launch.blocks, launch.weightBytes});
    return paceSharedBytes(paced, gpu.multiprocessors);
  }

  void loadKernel(const Kernel &kernel, const std::string &code) {
    const std::string action =
        concat("load the kernel ", kernel.name, " (compiling the model on this machine may help)");
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    driver.check(driver.cuModuleLoadData(&module, code.c_str()), action.c_str());
    driver.check(
        driver.cuModuleGetFunction(&function, resources.keep(module, driver.cuModuleUnload), kernel.name.c_str()),
        action.c_str());
    driver.check(driver.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                           std::max<int>(kernel.sharedBytes, pacesTokens ? kOverHalf : 0)),
                 action.c_str());
    // An SM must drain before it divides L1 and shared memory anew, so kernels that are to overlap ask for one split.
    if (overlapsLaunches)
      driver.check(driver.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100),
                   action.c_str());
    kernels.push_back({function, static_cast<unsigned>(kernel.threads), static_cast<unsigned>(kernel.sharedBytes)});
  }

  const Driver driver;
  Gpu gpu;
  Resources resources;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  bool overlapsLaunches = false, pacesTokens = false, startsApart = false;
  int64_t freeBytes = 0;
  std::optional<int64_t> askedExpertBytes;
  CudaExperts *offloaded = nullptr;   ///< among the resources, where the plan has any
  NcclTransport *transport = nullptr; ///< among the resources
  std::unique_ptr<Collectives> collectives;
  std::vector<LoadedKernel> kernels;
};

} // namespace

std::unique_ptr<Device> openCudaDevice(const Artifact &artifact, const DeviceOptions &options) {
  const std::string name = artifact.folder().string();
  const std::string &arch = artifact.manifest().arch;
  const Architecture *builtFor = architectureNamed(arch);
  if (!builtFor)
    fail(name, " was built for the unknown GPU architecture '", arch, "'");

  Gpu gpu;
  try {
    gpu = Gpu::at(options.index);
    if (const Ranks *ranks = artifact.ranks()) // a launcher may show each rank only its own
      gpu = Gpu::at((options.index + ranks->ownOnHost()) % Gpu::count());
  } catch (const Error &error) {
    fail(name, " was built for a CUDA GPU (", arch, "), and none can be used: ", error.what(),
         ". To run without one, compile the model with --target cpu");
  }
  gpu.checkSupported();
  if (!builtFor->runsOn(gpu.capability))
    fail(name, " was built for ", arch, ", and the ", gpu.name, " is sm_", gpu.capability,
         ". Compile the model again with --arch ", architectureFor(gpu.capability).name);
  return std::make_unique<CudaDevice>(artifact, gpu, *builtFor, options);
}

} // namespace mlac
