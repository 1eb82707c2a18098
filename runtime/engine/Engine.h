#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/devices/Device.h"
#include "runtime/engine/StepBuilder.h"
#include "runtime/profile/Profile.h"

#include <array>
#include <map>
#include <optional>

namespace mlac {

/// Runs an artifact's plan, one step at a time. It is for one thread at a time.
/// On rank 0 of several, it orders the other ranks' engines to do whatever it does.
class Engine {
public:
  /// Refuses a workload that the model or the device cannot hold, before any weights load.
  Engine(const Artifact &artifact, const DeviceOptions &options, const Workload &workload);
  /// The caller has fitted `sizes` to the device.
  Engine(const Artifact &artifact, std::unique_ptr<Device> device, const EngineSizes &sizes);
  Engine(const Engine &) = delete;
  Engine &operator=(const Engine &) = delete;
  ~Engine();

  /// Call this first on a thread that did not make the engine, or that has used another engine since.
  void makeCurrent() { device->makeCurrent(); }

  const Plan &plan() const { return artifact.plan(); }
  std::string deviceName() const { return device->name(); }
  /// The most that one step takes. They may be less than the workload asked for.
  int maxStepTokens() const { return sizes.stepTokens; }
  int maxStepOutputs() const { return sizes.stepOutputs; }

  /// Appends each request's tokens to its sequence, and returns the choice for each output row, or `kNoToken`.
  /// A refused step changes nothing. With a `profile` to fill in, the step runs several times over.
  /// Sequences get their pages here, unless the caller deals out all of the cache's pages itself.
  std::span<const int> step(std::span<const Request> requests, Profile *profile = nullptr);
  /// `step` in two halves. A GPU works between them, and leaves this thread free.
  void startStep(std::span<const Request> requests, Profile *profile = nullptr);
  std::span<const int> finishStep();
  /// Copies whole rows of the last step's logits, from `firstRow` on.
  void readLogits(int firstRow, std::span<float> to);

  void truncate(Sequence &sequence, int length) { pages.truncate(sequence, length); }

private:
  template <class Work> void inStep(const Work &work);
  void load();
  void allocate();
  void launchStep(const Program &program, std::span<const Request> requests, Profile *profile);
  void checkRequests(std::span<const Request> requests) const;
  const Program &selectProgram(int tokens, int context) const;
  std::byte *resolve(const Address &address) const;
  std::optional<BoundLaunch> bind(const Launch &launch, const Step &step) const;
  std::vector<BoundLaunch> bind(const Program &program, const Step &step) const;
  void run(const Program &program, const Step &step);
  Profile runProfiled(const Program &program, const Step &step);

  const Artifact &artifact;
  std::unique_ptr<Device> device;
  EngineSizes sizes;
  PagePool pages{0};
  std::array<std::byte *, 5> spaces = {}; ///< by Space
  std::byte *hostInputs = nullptr, *deviceInputs = nullptr;
  size_t lastOutputs = 0;

  /// The steps of one program that have only decodes, and the same sizes.
  struct DecodeShape {
    int64_t steps = 0;
    std::function<void()> replay; ///< once it has been recorded
  };
  std::map<std::tuple<const Program *, int, int, int, int>, DecodeShape> decodeShapes;
  int largeRecordings = 0;
};

/// Refuses an id that the model does not have.
void checkTokenIds(std::span<const int> tokens, int vocabulary);
inline void checkTokenIds(std::span<const int> tokens, const Plan &plan) { checkTokenIds(tokens, plan.vocabulary); }

} // namespace mlac
