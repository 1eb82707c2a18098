#pragma once

#include "runtime/engine/Engine.h"
#include "runtime/schedule/Executor.h"

namespace mlac {

/// Runs the scheduler's steps on an engine, and does on the host what the rows need beyond that.
class EngineExecutor final : public Executor {
public:
  using Fit = std::function<EngineSizes(const Plan &, const DeviceMemory &)>;

  /// Opens the device, and loads the artifact into an engine of the sizes that `fit` gives for it. A draft layer is
  /// loaded only for `drafts` that use it.
  EngineExecutor(const Artifact &artifact, const DeviceOptions &options, const DraftOptions &drafts, const Fit &fit)
      : EngineExecutor(artifact, Device::open(artifact, options), options, drafts, fit) {}

  Engine &engine() { return loaded; }
  const Plan &plan() const { return loaded.plan(); }
  /// While there is one, each step fills it in.
  void setProfile(Profile *toFill) { profile = toFill; }

  ExecutorLimits limits() const override;
  ExpertTraffic expertTraffic() const override {
    return loaded.experts() ? loaded.experts()->traffic() : ExpertTraffic();
  }
  void start(std::span<const Append> appends) override;
  void finish(std::span<OutputRow> rows, std::span<int> standing) override;
  std::span<const int> draft(std::span<const Append> appends) override { return loaded.draft(appends); }

private:
  EngineExecutor(const Artifact &artifact, std::unique_ptr<Device> &&device, const DeviceOptions &options,
                 const DraftOptions &drafts, const Fit &fit);

  bool drawsOnHost(const OutputRow &row) const;
  void redrawOnDevice(std::span<const OutputRow> rows);
  void collect(OutputRow &row, int index, int choice);
  std::span<float> logitsOf(int64_t place) const { return {slice + place * width, static_cast<size_t>(width)}; }
  void workOutFetched();
  void workOut(OutputRow &row, std::span<const float> logits) const;

  DeviceMemory memory;
  int threads;
  int64_t width, sliceRows;
  float *slice;
  Engine loaded;
  bool lacksRoomForDraft;
  Profile *profile = nullptr;
  std::span<const Append> started;
  std::vector<OutputRow *> fetched; ///< the rows whose logits are in the slice
};

} // namespace mlac
