#include "runtime/offload/HostExperts.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/devices/cpu/CpuDevice.h"
#include "support/Checksum.h"
#include "support/Error.h"
#include "support/Parallel.h"

#include <algorithm>

#include <sys/mman.h>

namespace mlac {
namespace {

constexpr int64_t kPageBytes = 4 * kKiB;

int64_t sharedBytes(const Offload &offload) {
  return roundUp(roundUp(offload.mailboxBytes, kPageBytes) + int64_t{4} * offload.experts(), kPageBytes);
}

int64_t scratchBytes(const Offload &offload) {
  int64_t bytes = 0;
  for (const HostProgram &each : offload.programs)
    bytes = std::max(bytes, each.program.scratchBytes);
  return bytes;
}

/// Calls `visit(index, piece)` for the pieces of a checksum, on all threads.
void forEachPiece(std::span<std::byte> bytes, const std::function<void(int64_t, std::span<std::byte>)> &visit) {
  parallelFor(divideUp(std::ssize(bytes), Checksum::kPieceBytes), availableThreads(), [&](int64_t index, int) {
    const std::span<std::byte> rest = bytes.subspan(index * Checksum::kPieceBytes);
    visit(index, rest.first(std::min(std::ssize(rest), Checksum::kPieceBytes)));
  });
}

} // namespace

void checkHostMemory(const Offload &offload, int64_t availableBytes) {
  if (const int64_t bytes = offload.weightBytes + sharedBytes(offload) + scratchBytes(offload); bytes > availableBytes)
    fail("the routed experts are too large for the host: they need ", formatBytes(bytes), " of its memory, and ",
         formatBytes(availableBytes), " are available");
}

HostExperts::HostExperts(const Artifact &artifact, int threads)
    : offload(artifact.plan().offload), cpu(openCpuDevice(artifact, threads)) {
  checkHostMemory(offload, cpu->memory().freeBytes);
  shared = {cpu->allocate(sharedBytes(offload)), static_cast<size_t>(sharedBytes(offload))};
  std::ranges::fill(shared, std::byte{0});
  scratch = cpu->allocate(scratchBytes(offload));
  for (const ExpertPool &pool : offload.pools)
    choices.emplace_back(static_cast<int>(pool.layers.size()), pool.layerExperts);
}

std::span<int> HostExperts::places() const {
  return {reinterpret_cast<int *>(&shared[roundUp(offload.mailboxBytes, kPageBytes)]),
          static_cast<size_t>(offload.experts())};
}

// A file's own pages would be small, and a driver cannot pin those of most file systems.
std::span<std::byte> HostExperts::allocateWeights() {
  const int64_t bytes = roundUp(offload.weightBytes, kPageBytes);
  weightStart = cpu->allocate(bytes);
  madvise(weightStart, bytes, MADV_HUGEPAGE); // a system that has none is only slower
  const std::span all(weightStart, bytes);
  forEachPiece(all, [](int64_t, std::span<std::byte> piece) {
    for (int64_t offset = 0; offset < std::ssize(piece); offset += kPageBytes)
      piece[offset] = std::byte{0};
  });
  return all;
}

void HostExperts::readWeights(const Artifact &artifact) {
  const File file = File::open(artifact.folder() / kHostWeightsName);
  Checksum checksum(offload.weightBytes);
  forEachPiece(std::span(weightStart, offload.weightBytes), [&](int64_t index, std::span<std::byte> piece) {
    file.read(index * Checksum::kPieceBytes, piece);
    checksum.addPiece(index, piece);
  });
  artifact.checkHostWeights(checksum.text());
}

std::byte *HostExperts::locate(const Address &address) const {
  std::byte *start = address.space == Space::HostWeights ? weightStart
                     : address.space == Space::Mailbox   ? shared.data()
                     : address.space == Space::Places    ? std::as_writable_bytes(places()).data()
                                                         : scratch;
  return start + address.offset;
}

/// Returns the sizes for the host's program.
Step HostExperts::countPicks(const ExpertLayer &layer, int tokens) {
  const ExpertPool &pool = offload.pools[layer.pool];
  const std::span<const int> own = places().subspan(offload.firstExpertOf(layer));
  Step step = {};
  step.tokens = tokens;
  step.processors = threads();
  isMissed.assign(pool.layerExperts, false);
  const std::span picks(reinterpret_cast<const int *>(&shared[kMailboxRoutingOffset]), int64_t{tokens} * pool.picks);
  for (const int expert : picks) {
    if (expert < 0 || expert >= pool.layerExperts)
      fail("the GPU asks for expert ", expert, " of ", pool.layerExperts);
    choices[layer.pool].countPick(layer.layer * pool.layerExperts + expert);
    if (own[expert] != kNotHeld)
      continue;
    ++step.outputs;
    step.sequences += isMissed[expert] ? 0 : 1;
    isMissed[expert] = true;
  }
  traffic.hits += std::ssize(picks) - step.outputs;
  traffic.misses += step.outputs;
  traffic.hostBytes += step.sequences * pool.hostBytes();
  return step;
}

void HostExperts::serve(const HostJob &job) {
  const auto start = std::chrono::steady_clock::now();
  const auto &[layer, program] = offload.programs[job.program];
  const Step step = countPicks(layer, job.tokens);
  if (step.outputs == 0)
    return;
  launches.clear();
  for (const Launch &launch : program.launches)
    if (const auto bound = bindLaunch(launch, step, [&](const Address &address) { return locate(address); }))
      launches.push_back(*bound);
  cpu->run(launches);
  traffic.hostSeconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

} // namespace mlac
