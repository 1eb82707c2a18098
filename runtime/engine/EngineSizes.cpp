#include "runtime/engine/EngineSizes.h"

#include "abi/Step.h"
#include "runtime/cache/PagePool.h"
#include "support/Error.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace mlac {

int64_t EngineSizes::scratchBytes(const Plan &plan) const {
  int64_t bytes = 0;
  for (const Program &program : plan.programs) {
    bytes = std::max(bytes, program.scratchBytes);
    if (program.maxTokens >= stepTokens && !program.maxContext)
      break;
  }
  return bytes;
}

void checkContext(int context, const Plan &plan) {
  if (context > plan.maxContext)
    fail("a context of ", context, " tokens is past ", plan.describeContextLimit());
}

EngineSizes fitWorkload(const Plan &plan, const DeviceMemory &memory, const Workload &workload) {
  constexpr int64_t kMaxLogitsBytes = kGiB;
  checkContext(workload.context, plan);
  EngineSizes sizes = {workload.sequences, workload.context};
  sizes.cacheTokens = int64_t{workload.sequences} * PagePool::pagesFor(workload.context) * kPageTokens;
  const int64_t weightBytes = memory.copiesWeights ? plan.weightBytes : 0;
  const auto sliceRows = static_cast<int>(std::max<int64_t>(kMaxLogitsBytes / 4 / plan.vocabulary, 1));

  int64_t modelBytes = 0;
  for (const Program &program : std::views::reverse(plan.programs)) {
    sizes.stepTokens = std::min(workload.stepTokens, program.maxTokens);
    sizes.stepOutputs = std::clamp(workload.outputs, 1, std::min(sizes.stepTokens, sliceRows));
    modelBytes = weightBytes + sizes.workingBytes(plan) + kHeadroomBytes;
    if (modelBytes + sizes.cacheBytes(plan) <= memory.freeBytes && sizes.cacheTokens <= std::numeric_limits<int>::max())
      return sizes;
  }
  if (modelBytes > memory.freeBytes)
    fail("the model is too large for the ", memory.name, ": it needs ", formatBytes(modelBytes), " of memory, and ",
         formatBytes(memory.freeBytes), " are free");
  fail("the context is too large for the ", memory.name, ": the cache for ", workload.sequences, " x ",
       workload.context, " tokens needs ", formatBytes(sizes.cacheBytes(plan)), " of memory, and the model leaves ",
       formatBytes(memory.freeBytes - modelBytes), ". Use a shorter context or a smaller batch");
}

} // namespace mlac
