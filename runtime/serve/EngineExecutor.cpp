#include "runtime/serve/EngineExecutor.h"

#include "runtime/Engine.h"
#include "runtime/serve/Logprobs.h"
#include "runtime/serve/Sizing.h"
#include "runtime/support/Parallel.h"

#include <algorithm>

namespace mlac {
namespace {

/// A GPU takes about 20 ms for these, near its best rate. A CPU takes that for each few tokens.
constexpr int kBusyGpuTokens = 1024, kBusyCpuTokens = 64;

/// Logits come to the host in slices of about this many, and each thread that works on a slice gets at least a share.
constexpr int64_t kSliceLogits = 1 << 22, kShareLogits = 1 << 19;

class EngineExecutor final : public Executor {
public:
  EngineExecutor(const Artifact &artifact, std::unique_ptr<Device> device, const DeviceMemory &memory,
                 const EngineSizes &sizes, int threads)
      : engine(artifact, std::move(device), sizes), sizes(sizes), onGpu(memory.copiesWeights), threads(threads) {}

  ExecutorLimits limits() const override {
    const Plan &plan = engine.plan();
    const int64_t bytes = plan.weightBytes + sizes.workingBytes(plan) + sizes.cacheBytes(plan);
    return {{engine.deviceName(), sizes.context, sizes.cacheTokens, bytes},
            plan.vocabulary,
            sizes.stepTokens,
            sizes.stepOutputs,
            onGpu ? kBusyGpuTokens : kBusyCpuTokens,
            onGpu};
  }

  void start(std::span<const Request> requests) override { engine.startStep(requests); }
  void finish() override { choices = engine.finishStep(); }

  int choose(Sampler &sampler, int row) override { return sampler.choose(engine, row, choices[row]); }

  std::vector<Logprobs> score(int firstRow, std::span<const int> tokens, int topCount) override {
    const int64_t width = engine.plan().vocabulary;
    const int64_t sliceRows = std::max<int64_t>(kSliceLogits / width, 1);
    std::vector<Logprobs> scores(tokens.size());
    for (int64_t done = 0; done < std::ssize(tokens); done += sliceRows) {
      const int64_t rows = std::min(sliceRows, std::ssize(tokens) - done);
      slice.resize(std::max<size_t>(slice.size(), rows * width));
      engine.readLogits(firstRow + static_cast<int>(done), std::span(slice).first(rows * width));
      const auto helpers = static_cast<int>(std::clamp<int64_t>(rows * width / kShareLogits, 1, threads));
      parallelFor(rows, helpers, [&](int64_t row, int) {
        scores[done + row] = logprobsOf(std::span(slice).subspan(row * width, width), tokens[done + row], topCount);
      });
    }
    return scores;
  }

private:
  Engine engine;
  EngineSizes sizes;
  bool onGpu;
  int threads;
  std::span<const int> choices;
  std::vector<float> slice;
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
