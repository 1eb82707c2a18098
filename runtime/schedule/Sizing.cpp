#include "runtime/schedule/Sizing.h"

#include "support/Arithmetic.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace mlac {
namespace {

/// A step cannot be interrupted, and on a CPU one of this size already takes a second or more.
constexpr int kMaxCpuStepTokens = 256;
/// Rows of logits for scoring prompts, where fewer would do for the running jobs.
constexpr int kScoringRows = 256;
/// The cache on a CPU fills with old prefixes, so it would come to hold all the memory that it was given.
constexpr int64_t kMaxDefaultCpuBytes = 4 * kGiB;
/// Unless told to, a cache holds no more whole contexts than can run at once, or than this.
constexpr int kLeastUsefulContexts = 16;
/// The pages of a short request, which each running job should find in a window's group.
constexpr int kShortPages = 4;
/// Kernels number the cache's tokens with an int.
constexpr int64_t kMaxCacheTokens = int64_t{std::numeric_limits<int>::max() / kPageTokens} * kPageTokens;

/// Bytes for scratch, logits and cache.
struct Room {
  int64_t most = 0;
  int64_t wanted = 0;    ///< what to take, if the options leave a choice
  bool isCapped = false; ///< whether the option sets `most`, and not the device
};

/// A GPU's free memory is measured once its context and the kernels are in place, so they need no allowance.
Room roomBesideWeights(const Plan &plan, const DeviceMemory &memory, int64_t cap) {
  const int64_t weightBytes = plan.weightBytes + memory.expertBytes;
  const int64_t free = memory.freeBytes - kHeadroomBytes - (memory.copiesWeights ? weightBytes + graphBytes(plan) : 0);
  if (cap > 0) {
    const int64_t most = std::min(free, cap - weightBytes);
    return {most, most, most < free};
  }
  return {free, memory.copiesWeights ? free - free / 10 : std::min(free / 4, kMaxDefaultCpuBytes)};
}

/// Where the GPU is to hold the experts that fit, they get up to three quarters of what the steps leave.
int64_t bytesForExperts(const Plan &plan, const DeviceMemory &memory, int64_t leftBytes) {
  return memory.holdsWhatFits ? std::clamp<int64_t>(leftBytes / 4 * 3, 0, plan.offload.heldBytes(1)) : 0;
}

/// How well the groups with windows are stocked. Short sequences need as many pages there as in the other groups, and
/// long ones far fewer, so no one number suits all traffic.
enum class Stock : uint8_t {
  Least, ///< a step, and a window for each whole context
  Fair,  ///< worth giving up tokens for: also windows for cached prefixes, and pages for short requests
  Ample, ///< no mix of lengths runs out of these pages before the others
};

PageCounts pagesFor(const Plan &plan, const EngineSizes &sizes, Stock stock) {
  const int64_t contexts = divideUp(sizes.cacheTokens, roundUp(sizes.context, kPageTokens));
  PageCounts counts;
  for (size_t index = 0; const CacheGroup &group : plan.cacheGroups) {
    const int64_t window = group.mostPages(sizes.context, 1);
    int64_t pages = contexts * window;
    if (stock >= Stock::Fair)
      pages = std::max(
          {2 * pages, kLeastUsefulContexts * window, sizes.sequences * std::min<int64_t>(window, kShortPages)});
    if (stock == Stock::Ample)
      pages = std::max(pages, 2 * window * sizes.sequences);
    pages += group.mostPages(sizes.context, sizes.stepTokens) - window;
    counts[index++] = static_cast<int>(std::min<int64_t>(pages, group.pagesFor(sizes.cacheTokens)));
  }
  return counts;
}

int64_t bytesToReach(const Plan &plan, const EngineSizes &sizes, Stock stock) {
  return EngineSizes{.pages = pagesFor(plan, sizes, stock)}.cacheBytes(plan) - sizes.cacheBytes(plan);
}

/// Takes each group the same part of the way to an ample stock, as far as `bytes` go.
void stockWindows(const Plan &plan, EngineSizes &sizes, int64_t bytes) {
  const PageCounts ample = pagesFor(plan, sizes, Stock::Ample);
  const int64_t missing = bytesToReach(plan, sizes, Stock::Ample);
  const double part = bytes >= missing ? 1 : static_cast<double>(bytes) / static_cast<double>(missing);
  for (size_t group = 0; group < plan.cacheGroups.size(); ++group)
    sizes.pages[group] += static_cast<int>(part * (ample[group] - sizes.pages[group]));
}

[[noreturn]] void refuse(const Plan &plan, const DeviceMemory &memory, const SchedulerOptions &options,
                         const Room &room, const EngineSizes &least) {
  const std::string place = room.isCapped
                                ? concat("--gpu-memory ", formatBytes(options.memoryBytes))
                                : concat("the ", memory.name, ", which has ", formatBytes(memory.freeBytes), " free");
  const int64_t left = room.most - least.workingBytes(plan);
  const int64_t pageBytes = plan.cacheBytesFor(kPageTokens);
  if (left < pageBytes)
    fail("the model is too large for ", place, ": it needs at least ",
         formatBytes(plan.weightBytes + memory.expertBytes + least.workingBytes(plan) + pageBytes),
         describeSavings(plan, memory));
  fail("the ", options.cacheTokens > 0 ? "cache" : "context", " is too large for ", place, ": ",
       formatCount(least.cacheTokens), " tokens need ", formatBytes(least.cacheBytes(plan)), ", and the model leaves ",
       formatBytes(left), ". Ask for fewer tokens, or leave the size out");
}

} // namespace

EngineSizes fitServer(const Plan &plan, const DeviceMemory &memory, const SchedulerOptions &options) {
  checkContext(options.context, plan);
  if (options.cacheTokens > kMaxCacheTokens)
    fail("a cache holds at most ", formatCount(kMaxCacheTokens), " tokens, not ", formatCount(options.cacheTokens));
  EngineSizes sizes = {.holdsDraft = plan.hasDraft()};
  sizes.cacheTokens =
      roundUp(options.cacheTokens > 0 ? options.cacheTokens : std::max(options.context, 1), kPageTokens);
  if (options.context > sizes.cacheTokens)
    fail("a context of ", options.context, " tokens does not fit a cache of ", sizes.cacheTokens);

  // Larger steps speed up prompts. Where the cache is free to grow, they leave it at least half of the room.
  // Streaming experts speeds them up many times over, and so counts only by half.
  Room room = roomBesideWeights(plan, memory, options.memoryBytes);
  const bool isSizeGiven = options.cacheTokens > 0 || options.context > 0;
  const int longest = options.context > 0 ? options.context : plan.maxContext;
  // Returns the bytes.
  const auto resizeTo = [&](int64_t cacheTokens) {
    sizes.cacheTokens = cacheTokens;
    sizes.context = static_cast<int>(std::min<int64_t>(longest, cacheTokens));
    sizes.sequences = std::min(options.maxRunning, sizes.stepOutputs);
    sizes.pages = pagesFor(plan, sizes, Stock::Least);
    return sizes.workingBytes(plan) + sizes.cacheBytes(plan);
  };
  const int64_t leastTokens = sizes.cacheTokens;
  const auto fits = [&] { return resizeTo(leastTokens) <= room.most; };
  const int largestStep = plan.programs.back().maxTokens;
  for (int tokens = memory.copiesWeights ? largestStep : std::min(largestStep, kMaxCpuStepTokens); tokens > 0;
       tokens /= 2) {
    sizes.stepTokens = tokens;
    sizes.stepOutputs = std::min(tokens, std::max(options.maxRunning, kScoringRows));
    if (fits() && (isSizeGiven || sizes.workingBytes(plan) - sizes.transferBytes(plan) / 2 <= room.wanted / 2))
      break;
  }
  if (!fits())
    refuse(plan, memory, options, room, sizes);

  room.wanted -= bytesForExperts(plan, memory, room.wanted - sizes.workingBytes(plan));
  int64_t chosenTokens = leastTokens;
  if (options.cacheTokens == 0) {
    const int64_t useful = std::max(sizes.sequences, kLeastUsefulContexts) * roundUp(longest, kPageTokens);
    const auto morePages =
        std::views::iota(0, static_cast<int>((std::min(useful, kMaxCacheTokens) - leastTokens) / kPageTokens));
    // Where memory is short, spare windows get only half of it, or they would cost most of the context.
    const int64_t mostSpareBytes = std::max<int64_t>(room.wanted - sizes.workingBytes(plan), 0) / 2;
    const auto affordable = std::ranges::partition_point(morePages, [&](int64_t more) {
      const int64_t bytes = resizeTo(leastTokens + (more + 1) * kPageTokens);
      return bytes + std::min(bytesToReach(plan, sizes, Stock::Fair), mostSpareBytes) <= room.wanted;
    });
    chosenTokens += int64_t{kPageTokens} * (affordable - morePages.begin());
  }
  const int64_t spareBytes = (chosenTokens == leastTokens ? room.most : room.wanted) - resizeTo(chosenTokens);
  stockWindows(plan, sizes, spareBytes);
  return sizes;
}

} // namespace mlac
