#pragma once

#include "runtime/Artifact.h"
#include "runtime/Device.h"
#include "runtime/Profile.h"
#include "runtime/StepBuilder.h"

#include <array>
#include <map>
#include <optional>

namespace mlac {

/// What a job will ask of an engine, which sizes its memory to that.
struct Workload {
  int sequences = 1;
  int context = 1;    ///< the most tokens in one sequence
  int stepTokens = 1; ///< the most that the job could put in one step
  int outputs = 1;    ///< the most rows of logits that it could want from one step
};

/// Runs an artifact's plan, one step at a time. It is for one thread, the one that made it.
class Engine {
public:
  /// Refuses a workload that the model or the device cannot hold, before any weights load.
  Engine(const Artifact &artifact, const DeviceOptions &options, const Workload &workload);

  const Plan &plan() const { return artifact.plan(); }
  std::string deviceName() const { return device->name(); }
  /// The most that one step takes. They may be less than the workload asked for.
  int maxStepTokens() const { return stepTokens; }
  int maxStepOutputs() const { return stepOutputs; }

  /// Appends each request's tokens to its sequence, and returns the greedy choice for each output row.
  /// A refused step changes nothing. With a `profile` to fill in, the step runs several times over.
  std::span<const int> step(std::span<const Request> requests, Profile *profile = nullptr);
  /// Copies whole rows of the last step's logits, from `firstRow` on.
  void readLogits(int firstRow, std::span<float> to);

  void truncate(Sequence &sequence, int length) { pages.truncate(sequence, length); }

private:
  void fitToMemory(const Workload &workload);
  int64_t scratchBytes() const;
  int64_t logitsBytes() const { return int64_t{4} * stepOutputs * plan().vocabulary; }
  void checkRequests(std::span<const Request> requests) const;
  const Program &selectProgram(int tokens, int context) const;
  std::byte *resolve(const Address &address) const;
  std::optional<BoundLaunch> bind(const Launch &launch, const Step &step) const;
  std::vector<BoundLaunch> bind(const Program &program, const Step &step) const;
  void run(const Program &program, const Step &step);
  Profile runProfiled(const Program &program, const Step &step);

  const Artifact &artifact;
  std::unique_ptr<Device> device;
  int maxContext = 0, stepTokens = 0, stepOutputs = 0;
  int64_t cacheTokens = 0;
  PagePool pages{0};
  std::array<std::byte *, 5> spaces = {}; ///< by Space
  std::byte *hostInputs = nullptr, *deviceInputs = nullptr;
  /// Decode steps, by program, tokens and outputs.
  std::map<std::tuple<const Program *, int, int>, std::function<void()>> recordings;
};

/// Refuses an id that the model does not have.
void checkTokenIds(std::span<const int> tokens, const Plan &plan);

} // namespace mlac
