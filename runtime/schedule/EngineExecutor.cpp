#include "runtime/schedule/EngineExecutor.h"

#include "runtime/engine/Engine.h"
#include "runtime/schedule/Logprobs.h"
#include "runtime/schedule/Sizing.h"
#include "support/Parallel.h"

#include <algorithm>

namespace mlac {
namespace {

/// A GPU takes about 20 ms for these, near its best rate. A CPU takes that for each few tokens.
constexpr int kBusyGpuTokens = 1024, kBusyCpuTokens = 64;

/// Logits come to the host in slices of about this many. A thread is worth starting for a share of them.
constexpr int64_t kSliceLogits = 1 << 22, kShareLogits = 1 << 17;

class EngineExecutor final : public Executor {
public:
  EngineExecutor(const Artifact &artifact, std::unique_ptr<Device> device, const DeviceMemory &memory,
                 const EngineSizes &sizes, int threads)
      : width(artifact.plan().vocabulary), sliceRows(std::clamp<int64_t>(kSliceLogits / width, 1, sizes.stepOutputs)),
        slice(reinterpret_cast<float *>(device->allocateOnHost(4 * sliceRows * width))),
        engine(artifact, std::move(device), sizes), sizes(sizes), onGpu(memory.copiesWeights), threads(threads) {}

  ExecutorLimits limits() const override {
    const Plan &plan = engine.plan();
    const int64_t bytes = plan.weightBytes + sizes.workingBytes(plan) + sizes.cacheBytes(plan);
    return {{engine.deviceName(), sizes.context, sizes.cacheTokens, bytes,
             sizes.context == plan.maxContext ? plan.describeContextLimit() : concat("the context of ", sizes.context)},
            plan.vocabulary,
            sizes.stepTokens,
            sizes.stepOutputs,
            onGpu ? kBusyGpuTokens : kBusyCpuTokens,
            onGpu};
  }

  void start(std::span<const Request> requests) override { engine.startStep(requests); }

  void finish(std::span<OutputRow> rows) override {
    const std::span<const int> choices = engine.finishStep();
    for (int index = 0; index < std::ssize(rows); ++index) {
      OutputRow &row = rows[index];
      row.isFinite = choices[index] != kNoToken;
      if (!row.isFinite)
        continue;
      if (row.sampler && !samplesOnHost(row))
        row.token = row.sampler->choose(engine, index, choices[index]);
      if (!row.topCount && !samplesOnHost(row))
        continue;
      engine.readLogits(index, logitsOf(std::ssize(fetched)));
      fetched.push_back(&row);
      if (std::ssize(fetched) == sliceRows)
        workOutFetched();
    }
    if (!fetched.empty())
      workOutFetched();
  }

private:
  bool samplesOnHost(const OutputRow &row) const { return row.sampler && row.sampler->needsLogits(engine.plan()); }
  std::span<float> logitsOf(int64_t place) const { return {slice + place * width, static_cast<size_t>(width)}; }

  void workOutFetched() {
    const int64_t shares = std::ssize(fetched) * width / kShareLogits;
    parallelFor(std::ssize(fetched), static_cast<int>(std::clamp<int64_t>(shares, 1, threads)),
                [&](int64_t place, int) { workOut(*fetched[place], logitsOf(place)); });
    fetched.clear();
  }

  void workOut(OutputRow &row, std::span<const float> logits) const {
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

  int64_t width, sliceRows;
  float *slice;
  Engine engine;
  EngineSizes sizes;
  bool onGpu;
  int threads;
  std::vector<OutputRow *> fetched; ///< the rows whose logits are in the slice
};

} // namespace

std::unique_ptr<Executor> makeEngineExecutor(const Artifact &artifact, const DeviceOptions &deviceOptions,
                                             const SchedulerOptions &options) {
  std::unique_ptr<Device> device = Device::open(artifact, deviceOptions);
  const DeviceMemory memory = device->memory();
  return std::make_unique<EngineExecutor>(artifact, std::move(device), memory,
                                          fitServer(artifact.plan(), memory, options),
                                          deviceOptions.threads > 0 ? deviceOptions.threads : availableThreads());
}

} // namespace mlac
