#include "runtime/engine/EngineSizes.h"

#include "abi/Step.h"
#include "runtime/engine/Recordings.h"
#include "support/Error.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace mlac {
namespace {

/// Kernels number a group's rows with an int.
constexpr int64_t kMaxPages = std::numeric_limits<int>::max() / kPageTokens;

/// Each sequence may be in a step of its own prompt, so none ever waits for another's pages.
int64_t pagesFor(const CacheGroup &group, std::span<const Workload> workloads, int stepTokens) {
  int64_t pages = 0;
  for (const Workload &each : workloads)
    pages +=
        int64_t{each.sequences} * std::min(group.pagesFor(each.context), group.mostPages(each.context, stepTokens) +
                                                                             group.pagesFor(each.rewindTokens));
  return pages;
}

/// In a CUDA graph. It is an estimate.
constexpr int64_t kGraphBytesPerLaunch = 10 * kKiB;

int64_t mostLaunchesOf(const std::vector<Program> &programs) {
  int64_t launches = 0;
  for (const Program &program : programs)
    launches = std::max<int64_t>(launches, std::ssize(program.launches));
  return launches;
}

std::vector<const Program *> programsUpTo(int stepTokens, const Plan &plan) {
  std::vector<const Program *> reached;
  for (const std::vector<Program> *entry : {&plan.programs, &plan.draft.programs})
    for (const Program &program : *entry) {
      reached.push_back(&program);
      if (program.maxTokens >= stepTokens && !program.maxContext)
        break;
    }
  return reached;
}

} // namespace

int64_t graphBytes(const Plan &plan) {
  return kGraphBytesPerLaunch * (Recordings::mostOf(Entry::Model) * mostLaunchesOf(plan.programs) +
                                 Recordings::mostOf(Entry::Draft) * mostLaunchesOf(plan.draft.programs));
}

std::string describeSavings(const Plan &plan, const DeviceMemory &memory) {
  return concat(
      memory.expertBytes > 0 ? ". --gpu-experts asks for " + formatBytes(memory.expertBytes) + " of that" : "",
      plan.hasDraft() ? ". --draft lookup saves the draft layer's " + formatBytes(plan.draft.weightBytes) : "");
}

int64_t EngineSizes::scratchBytes(const Plan &plan) const {
  int64_t bytes = 0;
  for (const Program *program : programsUpTo(stepTokens, plan))
    bytes = std::max(bytes, program->scratchBytes);
  return bytes;
}

bool EngineSizes::streams(const Plan &plan) const {
  return std::ranges::any_of(programsUpTo(stepTokens, plan), &Program::streams);
}

int64_t EngineSizes::cacheBytes(const Plan &plan) const {
  int64_t bytes = 0;
  for (size_t index = 0; const CacheGroup &group : plan.cacheGroups)
    bytes += pages[index++] * group.pageBytes();
  return bytes;
}

void checkContext(int context, const Plan &plan) {
  if (context > plan.maxContext)
    fail("a context of ", context, " tokens is past ", plan.describeContextLimit());
}

EngineSizes fitWorkloads(const Plan &plan, const DeviceMemory &memory, std::span<const Workload> workloads) {
  constexpr int64_t kMaxLogitsBytes = kGiB;
  Workload workload = {.sequences = 0};
  int64_t cacheTokens = 0;
  for (const Workload &each : workloads) {
    workload = {workload.sequences + each.sequences, std::max(workload.context, each.context),
                std::max(workload.stepTokens, each.stepTokens), std::max(workload.outputs, each.outputs)};
    cacheTokens += each.sequences * roundUp(each.context, kPageTokens);
  }
  checkContext(workload.context, plan);
  EngineSizes sizes = {.sequences = workload.sequences,
                       .context = workload.context,
                       .cacheTokens = cacheTokens,
                       .holdsDraft = plan.hasDraft()};
  const int64_t weightBytes = memory.copiesWeights ? plan.weightBytes + memory.expertBytes : 0;
  const auto sliceRows = static_cast<int>(std::max<int64_t>(kMaxLogitsBytes / 4 / plan.vocabulary, 1));

  int64_t modelBytes = 0;
  int64_t cacheBytes = 0;
  for (const Program &program : std::views::reverse(plan.programs)) {
    sizes.stepTokens = std::min(std::max(workload.stepTokens, workload.sequences), program.maxTokens);
    sizes.stepOutputs =
        std::clamp(std::max(workload.outputs, workload.sequences), 1, std::min(sizes.stepTokens, sliceRows));
    modelBytes = weightBytes + sizes.workingBytes(plan) + kHeadroomBytes;
    cacheBytes = 0;
    bool canBeNumbered = true;
    for (size_t index = 0; const CacheGroup &group : plan.cacheGroups) {
      const int64_t pages = pagesFor(group, workloads, sizes.stepTokens);
      canBeNumbered &= pages <= kMaxPages;
      cacheBytes += pages * group.pageBytes();
      sizes.pages[index++] = static_cast<int>(std::min(pages, kMaxPages));
    }
    if (modelBytes + cacheBytes <= memory.freeBytes && canBeNumbered)
      return sizes;
  }
  // Without the headroom, these are the sizes that --gpu-memory goes by.
  if (modelBytes > memory.freeBytes)
    fail("the model is too large for the ", memory.name, ": it needs ", formatBytes(modelBytes - kHeadroomBytes),
         " of memory, and ", formatBytes(std::max<int64_t>(memory.freeBytes - kHeadroomBytes, 0)), " are free",
         describeSavings(plan, memory));
  fail("the context is too large for the ", memory.name, ": the cache for ", workload.sequences, " x ",
       workload.context, " tokens needs ", formatBytes(cacheBytes), " of memory, and the model leaves ",
       formatBytes(memory.freeBytes - modelBytes), ". Use a shorter context or a smaller batch",
       describeSavings(plan, memory));
}

} // namespace mlac
