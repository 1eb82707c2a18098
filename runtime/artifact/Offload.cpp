// The sizes of a plan's offloaded experts, and their checks.
#include "abi/HandOver.h"
#include "runtime/artifact/Plan.h"
#include "support/Error.h"

#include <algorithm>

namespace mlac {
namespace {

/// So that no product of them overflows, and the experts' numbers stay below kNotHeld.
constexpr int kMaxExperts = 1 << 10, kMaxLayers = 1 << 12, kMaxPools = 1 << 6, kMaxMatrices = 1 << 4,
              kMaxBlocks = 1 << 20;
constexpr int64_t kMaxMatrixBytes = int64_t{1} << 30;

bool isWithin(int64_t value, int64_t least, int64_t most) { return value >= least && value <= most; }

void checkPool(const ExpertPool &pool, const Plan &plan) {
  if (!isWithin(pool.layerExperts, 1, kMaxExperts) || !isWithin(pool.picks, 1, pool.layerExperts) ||
      !isWithin(std::ssize(pool.layers), 1, kMaxLayers) || !isWithin(std::ssize(pool.matrices), 1, kMaxMatrices))
    fail("a pool has ", pool.layers.size(), " layers of ", pool.layerExperts, " experts");
  for (size_t index = 0; const ExpertMatrix &matrix : pool.matrices) {
    if (!isWithin(matrix.kernel, 0, std::ssize(plan.kernels) - 1) || !isWithin(matrix.blocks, 1, kMaxBlocks) ||
        !isWithin(matrix.hostBytes, 1, kMaxMatrixBytes) || !isWithin(matrix.gpuBytes, 1, kMaxMatrixBytes))
      fail("a pool's matrix has no kernel, or a size that is out of range");
    for (const std::vector<int64_t> &starts : pool.layers)
      if (starts.size() != pool.matrices.size() ||
          !isWithin(starts[index], 0, plan.offload.weightBytes - pool.layerExperts * matrix.hostBytes))
        fail("a layer's experts lie outside the host's weights");
    ++index;
  }
}

} // namespace

int Offload::experts() const { return firstExpertOf({static_cast<int>(pools.size()), 0}); }

int Offload::firstExpertOf(const ExpertLayer &layer) const {
  int first = layer.layer == 0 ? 0 : layer.layer * pools[layer.pool].layerExperts;
  for (int pool = 0; pool < layer.pool; ++pool)
    first += pools[pool].experts();
  return first;
}

bool Offload::has(const ExpertLayer &layer) const {
  return isWithin(layer.pool, 0, std::ssize(pools) - 1) &&
         isWithin(layer.layer, 0, std::ssize(pools[layer.pool].layers) - 1);
}

int64_t Offload::heldBytes(double share) const {
  int64_t bytes = 0;
  for (const ExpertPool &pool : pools)
    bytes += seatsOf(pool, share) * pool.gpuBytes();
  return bytes;
}

int64_t Offload::stagingBytes(bool streams) const {
  int64_t bytes = 0;
  for (const ExpertPool &pool : pools)
    bytes = std::max(bytes, std::max(kMostMoves, streams ? pool.layerExperts : 0) * pool.hostBytes());
  return bytes;
}

int64_t Offload::transferBytes(bool streams) const {
  int64_t bytes = stagingBytes(streams);
  for (const ExpertPool &pool : pools)
    bytes += streams ? pool.layerExperts * pool.gpuBytes() : 0;
  return bytes;
}

void checkOffload(const Plan &plan) {
  const Offload &offload = plan.offload;
  if (!isWithin(std::ssize(offload.pools), 1, kMaxPools) || offload.weightBytes < 1 ||
      !isWithin(offload.mailboxBytes, kMailboxRoutingOffset, kMaxExperts * kMaxMatrixBytes))
    fail("a size of its offloaded experts is out of range");
  for (const ExpertPool &pool : offload.pools)
    checkPool(pool, plan);
  for (const auto &[layer, program] : offload.programs)
    if (!offload.has(layer) ||
        kMailboxRoutingOffset + int64_t{4} * program.maxTokens * offload.pools[layer.pool].picks > offload.mailboxBytes)
      fail("the host's program ", program.name, " has no layer, or no room for its routing");
}

} // namespace mlac
