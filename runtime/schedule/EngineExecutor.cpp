#include "runtime/schedule/EngineExecutor.h"

#include "runtime/draft/Drafter.h"
#include "runtime/schedule/Logprobs.h"
#include "support/Error.h"
#include "support/Parallel.h"

#include <algorithm>
#include <cmath>

namespace mlac {
namespace {

/// A GPU takes about 20 ms for these, near its best rate. A CPU takes that for each few tokens.
constexpr int kBusyGpuTokens = 1024, kBusyCpuTokens = 64;

/// Logits come to the host in slices of about this many. A thread is worth starting for a share of them.
constexpr int64_t kSliceLogits = 1 << 22, kShareLogits = 1 << 17;

/// A token of a mixture brings experts of its own to be read, and on a CPU its arithmetic shows. On a GPU, a dense
/// model's further tokens are nearly free, but only in a program that can decode them as short chunks.
/// Reading experts is nearly all of a step that leaves them to the host.
float tokenCostOf(const Plan &plan, bool onGpu, double gpuExperts) {
  constexpr float kDenseGpuCost = 0.08F, kOtherCost = 0.25F, kHostCost = 0.8F;
  if (onGpu && std::ranges::none_of(plan.programs, [](const Program &each) { return each.decoding.chunkTokens > 1; }))
    return 1;
  if (gpuExperts < 1)
    return std::lerp(kHostCost, kOtherCost, static_cast<float>(gpuExperts));
  const bool hasExperts =
      std::ranges::any_of(plan.programs.front().launches, [](const Launch &each) { return !each.selections.empty(); });
  return onGpu && !hasExperts ? kDenseGpuCost : kOtherCost;
}

/// A model that runs by itself also runs under `auto`, which does without a layer that would be refused, or that would
/// cost most of the context, or leave only short steps.
EngineSizes fitWithDrafts(const Artifact &artifact, const DeviceMemory &memory, const DraftOptions &drafts,
                          const EngineExecutor::Fit &fit) {
  constexpr int kStepWithGuess = 2, kAmpleStep = 256;
  Drafter::check(drafts, artifact.plan().hasDraft());
  if (!drafts.usesLayer() || !artifact.plan().hasDraft())
    return fit(artifact.planWithoutDraft(), memory);
  if (drafts.source == DraftOptions::Source::Mtp)
    return fit(artifact.plan(), memory);
  const EngineSizes without = fit(artifact.planWithoutDraft(), memory);
  try {
    const EngineSizes with = fit(artifact.plan(), memory);
    const int leastStep = std::clamp(without.stepTokens, std::min(kStepWithGuess, without.context), kAmpleStep);
    return with.context >= without.context / 2 && with.stepTokens >= leastStep ? with : without;
  } catch (const Error &) {
    return without;
  }
}

} // namespace

EngineExecutor::EngineExecutor(const Artifact &artifact, std::unique_ptr<Device> &&device, const DeviceOptions &options,
                               const DraftOptions &drafts, const Fit &fit)
    : memory(device->memory()), threads(options.threads > 0 ? options.threads : availableThreads()),
      width(artifact.plan().vocabulary), sliceRows(std::max<int64_t>(kSliceLogits / width, 1)),
      slice(reinterpret_cast<float *>(device->allocateOnHost(4 * sliceRows * width))),
      loaded(artifact, std::move(device), fitWithDrafts(artifact, memory, drafts, fit)),
      lacksRoomForDraft(drafts.usesLayer() && artifact.plan().hasDraft() && !plan().hasDraft()) {}

ExecutorLimits EngineExecutor::limits() const {
  const Plan &plan = loaded.plan();
  const EngineSizes &sizes = loaded.sizes();
  const int64_t heldBytes = loaded.experts() ? loaded.experts()->heldBytes() : 0;
  std::optional<double> gpuExperts;
  if (plan.offloads())
    gpuExperts = static_cast<double>(heldBytes) / static_cast<double>(plan.offload.heldBytes(1));
  // A step that streams experts takes about as long whatever its size.
  const int busyGpuTokens = gpuExperts.value_or(1) < 1 && sizes.streams(plan) ? sizes.stepTokens : kBusyGpuTokens;
  const bool onGpu = memory.copiesWeights;
  return {{loaded.deviceName(), sizes.context, sizes.cacheTokens, sizes.totalBytes(plan) + heldBytes,
           sizes.context == plan.maxContext ? plan.describeContextLimit() : concat("the context of ", sizes.context),
           gpuExperts, lacksRoomForDraft},
          plan.vocabulary,
          sizes.stepTokens,
          sizes.stepOutputs,
          onGpu ? busyGpuTokens : kBusyCpuTokens,
          onGpu,
          plan.cacheGroups,
          sizes.pages,
          threads,
          tokenCostOf(plan, onGpu, gpuExperts.value_or(1)),
          plan.hasDraft()};
}

void EngineExecutor::start(std::span<const Append> appends) {
  started = appends;
  loaded.makeCurrent(); // each step may be on another thread
  loaded.startStep(appends, profile);
}

bool EngineExecutor::drawsOnHost(const OutputRow &row) const {
  const Plan &plan = loaded.plan();
  return row.draw && (row.adjustment ? !plan.redrawKernel : row.draw->temperature != 0 && !plan.drawsTokens);
}

void EngineExecutor::redrawOnDevice(std::span<const OutputRow> rows) {
  std::vector<AdjustedRow> adjusted;
  for (int index = 0; index < std::ssize(rows); ++index)
    if (const OutputRow &row = rows[index]; row.draw && row.adjustment && !drawsOnHost(row))
      adjusted.push_back({index, *row.draw, &*row.adjustment});
  if (!adjusted.empty())
    loaded.redraw(adjusted);
}

void EngineExecutor::finish(std::span<OutputRow> rows, std::span<int> standing) {
  redrawOnDevice(rows);
  const std::span<const int> choices = loaded.finishStep();
  fetched.clear();
  // In rounds, so that the host spends nothing on a row behind a guess that has failed.
  std::vector<int> round;
  for (int index = 0; index < std::ssize(rows); ++index)
    if (index == 0 || !rows[index - 1].guess)
      round.push_back(index);
  while (!round.empty()) {
    for (const int index : round)
      collect(rows[index], index, choices[index]);
    if (!fetched.empty())
      workOutFetched();
    std::erase_if(round, [&](int index) { return !rows[index].guess || !rows[index].letsNextStand(); });
    for (int &index : round)
      ++index;
  }
  for (size_t index = 0; const Append &append : started) {
    standing[index++] = countStanding(append, rows.first(append.outputCount()));
    rows = rows.subspan(append.outputCount());
  }
}

void EngineExecutor::collect(OutputRow &row, int index, int choice) {
  row.isFinite = choice != kNoToken;
  if (row.draw)
    row.token = choice;
  const bool isWorkedOut = row.topCount || drawsOnHost(row);
  if (!row.isFinite || (!isWorkedOut && !row.sink))
    return;
  const std::span<float> logits = logitsOf(std::ssize(fetched));
  loaded.readLogits(index, logits);
  if (row.sink)
    (*row.sink)(logits);
  if (isWorkedOut)
    fetched.push_back(&row);
  if (std::ssize(fetched) == sliceRows)
    workOutFetched();
}

void EngineExecutor::workOutFetched() {
  const int64_t shares = std::ssize(fetched) * width / kShareLogits;
  parallelFor(std::ssize(fetched), static_cast<int>(std::clamp<int64_t>(shares, 1, threads)),
              [&](int64_t place, int) { workOut(*fetched[place], logitsOf(place)); });
  fetched.clear();
}

void EngineExecutor::workOut(OutputRow &row, std::span<const float> logits) const {
  row.isFinite = areFinite(logits); // the kernels of an older artifact do not tell
  if (!row.isFinite)
    return;
  if (drawsOnHost(row)) {
    std::vector<float> adjustable(logits.begin(), logits.end());
    if (row.adjustment)
      row.adjustment->applyTo(adjustable);
    row.token = drawToken(adjustable, row.draw.value_or(Draw()));
  }
  if (row.topCount)
    row.logprobs = logprobsOf(logits, row.token, *row.topCount);
}

} // namespace mlac
