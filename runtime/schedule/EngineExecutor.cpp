#include "runtime/schedule/EngineExecutor.h"

#include "runtime/schedule/Logprobs.h"
#include "support/Parallel.h"

#include <algorithm>

namespace mlac {
namespace {

/// A GPU takes about 20 ms for these, near its best rate. A CPU takes that for each few tokens.
constexpr int kBusyGpuTokens = 1024, kBusyCpuTokens = 64;

/// Logits come to the host in slices of about this many. A thread is worth starting for a share of them.
constexpr int64_t kSliceLogits = 1 << 22, kShareLogits = 1 << 17;

} // namespace

EngineExecutor::EngineExecutor(const Artifact &artifact, std::unique_ptr<Device> &&device, const DeviceOptions &options,
                               const Fit &fit)
    : memory(device->memory()), threads(options.threads > 0 ? options.threads : availableThreads()),
      width(artifact.plan().vocabulary), sliceRows(std::max<int64_t>(kSliceLogits / width, 1)),
      slice(reinterpret_cast<float *>(device->allocateOnHost(4 * sliceRows * width))),
      loaded(artifact, std::move(device), fit(memory)) {}

ExecutorLimits EngineExecutor::limits() const {
  const Plan &plan = loaded.plan();
  const EngineSizes &sizes = loaded.sizes();
  const int64_t bytes = plan.weightBytes + sizes.workingBytes(plan) + sizes.cacheBytes(plan);
  const bool onGpu = memory.copiesWeights;
  return {{loaded.deviceName(), sizes.context, sizes.cacheTokens, bytes,
           sizes.context == plan.maxContext ? plan.describeContextLimit() : concat("the context of ", sizes.context)},
          plan.vocabulary,
          sizes.stepTokens,
          sizes.stepOutputs,
          onGpu ? kBusyGpuTokens : kBusyCpuTokens,
          onGpu,
          plan.cacheGroups,
          sizes.pages};
}

void EngineExecutor::start(std::span<const Append> appends) {
  started = appends;
  loaded.makeCurrent(); // each step may be on another thread
  loaded.startStep(appends, profile);
}

void EngineExecutor::finish(std::span<OutputRow> rows, std::span<int> standing) {
  const std::span<const int> choices = loaded.finishStep();
  std::ranges::transform(started, standing.begin(), &Append::size);
  fetched.clear();
  for (int index = 0; index < std::ssize(rows); ++index) {
    OutputRow &row = rows[index];
    row.isFinite = choices[index] != kNoToken;
    if (!row.isFinite)
      continue;
    if (row.sampler && !samplesOnHost(row))
      row.token = row.sampler->accept(choices[index]);
    const bool isWorkedOut = row.topCount || samplesOnHost(row);
    if (!isWorkedOut && !row.sink)
      continue;
    const std::span<float> logits = logitsOf(std::ssize(fetched));
    loaded.readLogits(index, logits);
    if (row.sink)
      (*row.sink)(logits);
    if (isWorkedOut)
      fetched.push_back(&row);
    if (std::ssize(fetched) == sliceRows)
      workOutFetched();
  }
  if (!fetched.empty())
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
  if (samplesOnHost(row)) {
    std::vector<float> adjustable(logits.begin(), logits.end());
    row.token = row.sampler->choose(adjustable);
  }
  if (row.topCount)
    row.logprobs = logprobsOf(logits, row.token, *row.topCount);
}

} // namespace mlac
