#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/devices/Device.h"
#include "runtime/engine/Recordings.h"
#include "runtime/engine/Redrawer.h"
#include "runtime/engine/StepBuilder.h"
#include "runtime/offload/OffloadedExperts.h"
#include "runtime/profile/Profile.h"

#include <array>
#include <optional>

namespace mlac {

/// Runs an artifact's plan, one step at a time. Its caller deals out the cache's pages. It is for one thread at a time.
/// On rank 0 of several, it orders the other ranks' engines to do whatever it does.
class Engine {
public:
  /// The caller has fitted `sizes` to the device.
  Engine(const Artifact &artifact, std::unique_ptr<Device> device, const EngineSizes &sizes);
  Engine(const Engine &) = delete;
  Engine &operator=(const Engine &) = delete;
  ~Engine();

  /// Call this first on a thread that did not make the engine, or that has used another engine since.
  void makeCurrent() { device->makeCurrent(); }

  /// The artifact's, without its draft layer unless the sizes hold that.
  const Plan &plan() const { return heldPlan; }
  std::string deviceName() const { return device->name(); }
  const EngineSizes &sizes() const { return fitted; }
  int64_t freeBytesNow() const { return device->freeBytesNow(); }
  /// Null unless the plan offloads them.
  const OffloadedExperts *experts() const { return device->experts(); }

  /// Moves all but the weights into memory of new sizes. The `kept` pages keep their rows, and are numbered anew from
  /// 0. A failure changes nothing.
  void resize(const EngineSizes &sizes, const PageLists &kept);

  /// Records a lone sequence's steps of 1 to `tokens` tokens, each with logits, so that no answer waits for that.
  void recordAhead(int tokens);

  /// Writes the rows of each append's tokens to its sequence's pages, and returns the choice for each output row, or
  /// `kNoToken`. It changes no sequence. With a `profile` to fill in, the step runs several times over.
  std::span<const int> step(std::span<const Append> appends, Profile *profile = nullptr);
  /// `step` in two halves. A GPU works between them, and leaves this thread free.
  void startStep(std::span<const Append> appends, Profile *profile = nullptr);
  std::span<const int> finishStep();
  /// A step of the plan's draft, from the states that the last step of either kind has kept. It replaces that step's
  /// choices and logits with its own. One without outputs only fills the cache, and keeps no states.
  std::span<const int> draft(std::span<const Append> appends);
  /// Between a step's halves, and if the plan has the kernel: replaces these rows' choices. Only this rank does it.
  void redraw(std::span<const AdjustedRow> rows);
  /// Copies whole rows of the last step's logits, from `firstRow` on.
  void readLogits(int firstRow, std::span<float> to);

private:
  /// All that depends on the sizes.
  struct Memory {
    std::array<std::byte *, kSpaceCount> spaces = {}; ///< by Space
    std::byte *hostInputs = nullptr, *deviceInputs = nullptr;
    std::array<std::byte *, kMaxCacheGroups> groups = {}; ///< where each starts in the cache
    std::vector<std::shared_ptr<std::byte>> owned;        ///< all of that but the weights
  };

  template <class Work> void inStep(const Work &work);
  void load();
  void holdExperts();
  Memory allocate(const EngineSizes &sizes, std::byte *weights) const;
  void copyCache(const Memory &to, const EngineSizes &sizes, const PageLists &kept);
  void start(Entry entry, std::span<const Append> appends, Profile *profile);
  void launchStep(Entry entry, const Program &program, std::span<const Append> appends, Profile *profile);
  void handOverStates(std::span<const Append> appends, std::span<const StepBuilder::Rows> rows);
  void checkAppends(std::span<const Append> appends) const;
  const Program &selectProgram(Entry entry, int tokens, int context) const;
  std::byte *resolve(const Address &address) const;
  std::optional<BoundLaunch> bind(const Launch &launch, const Step &step) const;
  std::vector<BoundLaunch> bind(const Program &program, const Step &step) const;
  StepBuilder stepBuilder() const;
  void run(Entry entry, const Program &program, const Step &step);
  Profile runProfiled(const Program &program, const Step &step);

  const Artifact &artifact;
  const Plan &heldPlan;
  std::unique_ptr<Device> device; ///< outlives the memory and the recordings below
  EngineSizes fitted;
  Memory memory;
  bool holdsExperts = false;
  size_t lastOutputs = 0;
  std::vector<StepBuilder::Rows> lastRows; ///< of each append, where the plan keeps states
  std::unique_ptr<Redrawer> redrawer;      ///< where the plan has its kernel
  Recordings recordings;
};

/// Refuses an id that the model does not have.
void checkTokenIds(std::span<const int> tokens, int vocabulary);
inline void checkTokenIds(std::span<const int> tokens, const Plan &plan) { checkTokenIds(tokens, plan.vocabulary); }

} // namespace mlac
