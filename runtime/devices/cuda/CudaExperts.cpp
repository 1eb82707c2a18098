#include "runtime/devices/cuda/CudaExperts.h"

#include "runtime/artifact/Artifact.h"

#include <algorithm>
#include <utility>

namespace mlac::cuda {
namespace {

/// A little more than the GPU's own, which ends a wait for the host. This ends one for the GPU.
constexpr std::chrono::seconds kPatience(17);

BoundLaunch repackOf(const ExpertMatrix &matrix, int count, std::byte *strips, std::byte *places,
                     std::byte *fragments) {
  const int blocks = count * matrix.blocks;
  return {matrix.kernel, blocks, {{}, {blocks}, {strips, places, fragments}, nullptr}};
}

} // namespace

CudaExperts::CudaExperts(const Artifact &artifact, const DeviceOptions &options, int64_t freeBytes, CUstream stream,
                         Launcher launcher)
    : plan(artifact.plan()), options(options), freeBytes(freeBytes), stream(stream), launcher(std::move(launcher)),
      host(std::make_shared<HostExperts>(artifact, options.threads)),
      worker(
          {host, reinterpret_cast<HandOver *>(host->pinnedPart().data())},
          [own = host](const HostJob &job) { own->serve(job); }, kPatience) {
  driver.check(driver.cuStreamCreate(&copyStream, CU_STREAM_NON_BLOCKING), "create a stream");
  resources.keep(copyStream, driver.cuStreamDestroy);
  for (CUevent *event : {&stagingFilled, &stagingEmptied}) {
    driver.check(driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING), "create an event");
    resources.keep(*event, driver.cuEventDestroy);
  }
  pin(host->pinnedPart(), CU_MEMHOSTREGISTER_DEVICEMAP);
  CUdeviceptr mapped = 0;
  driver.check(driver.cuMemHostGetDevicePointer(&mapped, host->pinnedPart().data(), 0), "reach pinned memory");
  mailbox = pointerTo(mapped);
  places = allocate(std::ssize(host->places()) * 4, resources);
}

CudaExperts::~CudaExperts() {
  worker.abandon();
  driver.cuStreamSynchronize(stream);
  driver.cuStreamSynchronize(copyStream);
}

std::byte *CudaExperts::allocate(int64_t bytes, Resources &owner) const {
  CUdeviceptr address = 0;
  driver.check(driver.cuMemAlloc(&address, std::max<int64_t>(bytes, 1)),
               concat("allocate ", formatBytes(bytes), " for experts").c_str());
  return pointerTo(owner.keep(address, driver.cuMemFree));
}

void CudaExperts::pin(std::span<std::byte> memory, unsigned flags) {
  driver.check(driver.cuMemHostRegister(memory.data(), memory.size(), flags),
               concat("pin ", formatBytes(std::ssize(memory)), " of the host's memory for the routed experts, of ",
                      formatBytes(host->availableBytes()), " that were available")
                   .c_str());
  resources.keep<void *>(memory.data(), driver.cuMemHostUnregister);
}

void CudaExperts::load(const Artifact &artifact) {
  pin(host->allocateWeights(), 0);
  host->readWeights(artifact);
}

std::byte *CudaExperts::locate(const Address &address) const {
  if (address.space == Space::Pool)
    return arrays[address.group][address.offset];
  return (address.space == Space::Mailbox ? mailbox : places) + address.offset;
}

// The pools.

double CudaExperts::shareBeside(const EngineSizes &sizes, int64_t usedBytes) const {
  if (options.gpuExperts)
    return *options.gpuExperts;
  size_t freeNow = 0, total = 0;
  driver.check(driver.cuMemGetInfo(&freeNow, &total), "tell the free memory");
  int64_t spare = std::min(freeBytes - usedBytes, static_cast<int64_t>(freeNow) - sizes.transferBytes(plan)) -
                  kHeadroomBytes - graphBytes(plan);
  if (options.memoryBytes > 0)
    spare = std::min(spare, options.memoryBytes - usedBytes);
  return std::clamp(static_cast<double>(spare) / static_cast<double>(plan.offload.heldBytes(1)), 0.0, 1.0);
}

void CudaExperts::releasePools() {
  driver.check(driver.cuStreamSynchronize(copyStream), "copy experts");
  moves.clear();
  arrays.clear();
  poolMemory.reset();
  allocatedBytes = 0;
}

void CudaExperts::hold(const EngineSizes &sizes, int64_t usedBytes) {
  releasePools();
  streams = sizes.streams(plan);
  share = shareBeside(sizes, usedBytes);
  poolMemory = std::make_unique<Resources>();
  staging = allocate(plan.offload.stagingBytes(streams), *poolMemory);
  for (int index = 0; const ExpertPool &pool : plan.offload.pools) {
    const int seats = seatsOf(pool, share);
    std::vector<std::byte *> &own = arrays.emplace_back();
    for (const ExpertMatrix &matrix : pool.matrices)
      own.push_back(allocate((firstSeatOf(index) + seats) * matrix.gpuBytes, *poolMemory));
    host->choices[index++].seat(seats);
  }
  allocatedBytes = sizes.transferBytes(plan) + heldBytes();
  fillPools();
}

void CudaExperts::fillPools() {
  for (int pool = 0; pool < std::ssize(host->choices); ++pool)
    for (int expert = 0; const int seat : host->choices[pool].seats()) {
      if (seat != ExpertChoice::kNoSeat)
        moves.push_back({pool, expert, seat});
      ++expert;
      if (std::ssize(moves) == Offload::kMostMoves) {
        stageMoves();
        landMoves();
      }
    }
  stageMoves();
  landMoves();
  publishPlaces();
  driver.check(driver.cuStreamSynchronize(stream), "copy experts");
}

void CudaExperts::publishPlaces() {
  const std::span<int> table = host->places();
  auto next = table.begin();
  for (int pool = 0; pool < std::ssize(host->choices); ++pool)
    next = std::ranges::transform(host->choices[pool].seats(), next, [&](int seat) {
             return seat == ExpertChoice::kNoSeat ? kNotHeld : firstSeatOf(pool) + seat;
           }).out;
  driver.check(driver.cuMemcpyHtoDAsync(addressOf(places), table.data(), table.size_bytes(), stream), "copy experts");
}

/// An expert crosses the bus during one step, and takes its seat before the next. So the seats follow from the steps
/// alone, and not from their timing.
void CudaExperts::prepareStep() {
  awaitHost();
  if (!moves.empty()) {
    for (const Move &move : moves)
      host->choices[move.pool].apply({move.expert, move.leaving});
    host->traffic.swaps += std::ssize(moves);
    publishPlaces();
    landMoves();
  }
  for (int pool = 0; pool < std::ssize(host->choices); ++pool) {
    const ExpertChoice &choice = host->choices[pool];
    for (const auto [entering, leaving] : choice.proposeSwaps(Offload::kMostMoves - static_cast<int>(moves.size())))
      moves.push_back({pool, entering, choice.seats()[leaving], leaving});
  }
  stageMoves();
}

// Staging.

void CudaExperts::stage(const std::function<void()> &copies) {
  driver.check(driver.cuStreamWaitEvent(copyStream, stagingEmptied, 0), "copy experts");
  copies();
  driver.check(driver.cuEventRecord(stagingFilled, copyStream), "copy experts");
}

void CudaExperts::copyToStaging(int64_t hostOffset, int64_t bytes, std::byte *to) const {
  driver.check(driver.cuMemcpyHtoDAsync(addressOf(to), &host->weights()[hostOffset], bytes, copyStream),
               "copy experts");
}

void CudaExperts::land(std::span<const BoundLaunch> repacks) {
  driver.check(driver.cuStreamWaitEvent(stream, stagingFilled, 0), "copy experts");
  launcher(repacks);
  driver.check(driver.cuEventRecord(stagingEmptied, stream), "copy experts");
}

/// Calls `visit(move, number of the matrix, its place in staging)`.
template <class Visit> void CudaExperts::forEachStagedMatrix(Visit visit) const {
  std::byte *next = staging;
  for (const Move &move : moves)
    for (size_t index = 0; const ExpertMatrix &matrix : plan.offload.pools[move.pool].matrices)
      visit(move, index++, std::exchange(next, next + matrix.hostBytes));
}

void CudaExperts::stageMoves() {
  if (moves.empty())
    return;
  stage([&] {
    forEachStagedMatrix([&](const Move &move, size_t index, std::byte *staged) {
      const ExpertPool &pool = plan.offload.pools[move.pool];
      const int64_t bytes = pool.matrices[index].hostBytes;
      copyToStaging(pool.layers[move.expert / pool.layerExperts][index] + move.expert % pool.layerExperts * bytes,
                    bytes, staged);
    });
  });
}

void CudaExperts::landMoves() {
  std::vector<BoundLaunch> repacks;
  forEachStagedMatrix([&](const Move &move, size_t index, std::byte *staged) {
    const ExpertMatrix &matrix = plan.offload.pools[move.pool].matrices[index];
    std::byte *seat = arrays[move.pool][index] + (firstSeatOf(move.pool) + move.seat) * matrix.gpuBytes;
    repacks.push_back(repackOf(matrix, 1, staged, nullptr, seat));
  });
  land(repacks);
  moves.clear();
}

/// Staging gets the layer's stacks one after the other, with gaps for the experts that are held.
void CudaExperts::stageLayer(const ExpertLayer &layer) {
  moves.clear(); // they lose their room, and will be proposed again
  const ExpertPool &pool = plan.offload.pools[layer.pool];
  const std::span<const int> own = host->places().subspan(plan.offload.firstExpertOf(layer), pool.layerExperts);
  const auto isHeld = [](int place) { return place != kNotHeld; };
  stage([&] {
    std::byte *stack = staging;
    for (size_t index = 0; const ExpertMatrix &matrix : pool.matrices) {
      for (auto first = std::ranges::find(own, kNotHeld); first != own.end();) {
        const auto end = std::find_if(first, own.end(), isHeld);
        const int64_t offset = (first - own.begin()) * matrix.hostBytes;
        copyToStaging(pool.layers[layer.layer][index] + offset, (end - first) * matrix.hostBytes, stack + offset);
        first = std::find(end, own.end(), kNotHeld);
      }
      stack += pool.layerExperts * matrix.hostBytes;
      ++index;
    }
  });
}

void CudaExperts::landLayer(const ExpertLayer &layer) {
  const ExpertPool &pool = plan.offload.pools[layer.pool];
  std::vector<BoundLaunch> repacks;
  std::byte *stack = staging;
  for (size_t index = 0; const ExpertMatrix &matrix : pool.matrices) {
    repacks.push_back(repackOf(matrix, pool.layerExperts, stack,
                               places + sizeof(int) * plan.offload.firstExpertOf(layer), arrays[layer.pool][index++]));
    stack += pool.layerExperts * matrix.hostBytes;
  }
  land(repacks);
}

// Steps.

std::vector<HostJob> CudaExperts::jobsOf(std::span<const BoundLaunch> launches) {
  std::vector<HostJob> jobs;
  for (const BoundLaunch &launch : launches)
    if (launch.starts)
      jobs.push_back({*launch.starts, launch.parameters.step.tokens});
  return jobs;
}

void CudaExperts::handOver(std::span<const HostJob> jobs, const std::function<void()> &launch) {
  worker.expect(jobs);
  try {
    launch();
  } catch (...) {
    worker.abandon();
    throw;
  }
}

/// A layer's copies start as soon as the layer before has left staging, and so run beside that one's kernels.
void CudaExperts::run(std::span<const BoundLaunch> launches) {
  handOver(jobsOf(launches), [&] {
    const auto findStreaming = [&](auto from) {
      return std::find_if(from, launches.end(), [](const BoundLaunch &launch) { return launch.streams.has_value(); });
    };
    auto first = launches.begin(), next = findStreaming(first);
    while (next != launches.end()) {
      const ExpertLayer layer = next->streams.value_or(ExpertLayer());
      stageLayer(layer);
      launcher({first, next});
      landLayer(layer);
      first = next;
      next = findStreaming(next + 1);
    }
    launcher({first, next});
  });
}

void CudaExperts::awaitHost() {
  worker.await([&] {
    if (const CUresult status = driver.cuStreamQuery(stream); status != CUDA_ERROR_NOT_READY)
      driver.check(status, "finish a step");
  });
  finishedTraffic = host->traffic;
}

} // namespace mlac::cuda
