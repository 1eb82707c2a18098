// How an engine divides the device's memory.
#pragma once

#include "runtime/artifact/Plan.h"
#include "runtime/cache/Sequence.h"
#include "support/Units.h"

namespace mlac {

/// Left free for the driver's graphs and the step's inputs.
constexpr int64_t kHeadroomBytes = 64 * kMiB;

struct EngineSizes {
  int sequences = 1;  ///< the most in one step that have a whole context
  int context = 1;    ///< the most tokens in one sequence
  int stepTokens = 1; ///< the most in one step
  int stepOutputs = 1;
  int64_t cacheTokens = 0; ///< what the groups that keep everything hold, in whole pages
  PageCounts pages = {};   ///< of each cache group
  bool holdsDraft = false; ///< whether they are for a plan with its draft layer

  /// What the programs need that a step of up to `stepTokens` can reach.
  int64_t scratchBytes(const Plan &plan) const;
  int64_t logitsBytes(const Plan &plan) const { return int64_t{4} * stepOutputs * plan.vocabulary; }
  /// Of each of the two spaces for states.
  int64_t statesBytes(const Plan &plan) const { return int64_t{4} * stepTokens * plan.stateWidth; }
  /// Whether such a step may stream offloaded experts.
  bool streams(const Plan &plan) const;
  int64_t transferBytes(const Plan &plan) const {
    return plan.offloads() ? plan.offload.transferBytes(streams(plan)) : 0;
  }
  int64_t workingBytes(const Plan &plan) const {
    return scratchBytes(plan) + logitsBytes(plan) + 2 * statesBytes(plan) + transferBytes(plan);
  }
  int64_t cacheBytes(const Plan &plan) const;
  /// All of that and the weights, but no held experts.
  int64_t totalBytes(const Plan &plan) const { return plan.weightBytes + workingBytes(plan) + cacheBytes(plan); }
};

/// A device's memory before the weights load.
struct DeviceMemory {
  std::string name;
  int64_t freeBytes = 0;
  /// Whether the weights take from `freeBytes`. Mapped ones do not: the system drops them when it needs the room.
  bool copiesWeights = false;
  int64_t expertBytes = 0;    ///< of the offloaded experts that it has been told to hold
  bool holdsWhatFits = false; ///< whether offloaded experts take what is left instead
};

/// An allowance for the CUDA graphs of an engine.
int64_t graphBytes(const Plan &plan);

/// Ends the refusal of a model that is too large with what would make it smaller.
std::string describeSavings(const Plan &plan, const DeviceMemory &memory);

/// What a caller will ask of an engine, which sizes its memory to that.
struct Workload {
  int sequences = 1;
  int context = 1;      ///< the most tokens in one sequence
  int stepTokens = 1;   ///< the most that it could put in one step
  int outputs = 1;      ///< the most rows of logits that it could want from one step
  int rewindTokens = 0; ///< by how many a sequence may be shortened, though its windows have moved on
};

/// Refuses a context that is past the model's limit.
void checkContext(int context, const Plan &plan);

/// Takes the largest steps that fit beside the weights and a cache for all the workloads at once, or refuses.
EngineSizes fitWorkloads(const Plan &plan, const DeviceMemory &memory, std::span<const Workload> workloads);

} // namespace mlac
