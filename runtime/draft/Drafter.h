#pragma once

#include "runtime/draft/DraftOptions.h"
#include "runtime/engine/StepBuilder.h"

#include <functional>
#include <memory>
#include <span>

namespace mlac {

/// What a drafter keeps of one job. It outlasts a preemption.
struct DraftMemory {
  virtual ~DraftMemory() = default;
};

/// A decoding sequence that wants guesses.
struct DraftRequest {
  std::span<const int> tokens;          ///< all so far
  const Sequence *sequence;             ///< it holds all of them but the last
  std::unique_ptr<DraftMemory> *memory; ///< null inside, until the drafter puts something there
  int most = 0;
  std::vector<int> guesses = {}; ///< the reply
};

/// A sequence's share of the step that has just run.
struct SteppedSequence {
  Sequence sequence;                ///< as the step had it: its length before, and the pages that the step has written
  int append = 0, standing = 0;     ///< its place in the step, and how many of its tokens stay
  std::span<const int> tokens = {}; ///< all that are known
  std::unique_ptr<DraftMemory> *memory = nullptr;
  int most = 0; ///< guesses that the next step may want
};

/// The checkpoint's draft layer.
struct DraftLayer {
  std::function<std::span<const int>(std::span<const Append>)> step; ///< as `Engine::draft`. Empty where there is none
  std::vector<CacheGroup> groups = {};
};

/// How often some kind of guess has stood, lately.
struct GuessRecord {
  /// The expectation counts as so many trials, and a trial fades to a third over 20 more.
  static constexpr float kPriorTrials = 4, kFading = 0.95F;
  float hits = 0, trials = 0;

  void add(bool isHit) {
    hits = kFading * hits + (isHit ? 1.0F : 0.0F);
    trials = kFading * trials + 1;
  }
  float chance(float expected) const { return (hits + kPriorTrials * expected) / (trials + kPriorTrials); }
};

/// When a guess is worth its place in a step: if it stands with at least this chance, together with those before it.
struct DraftStakes {
  float first = 0, further = 0;
  /// Whether the chances should follow how the sequence's guesses have fared.
  bool adapts = false;

  /// For a step in which so many sequences decode. `tokenCost` is as in `ExecutorLimits`.
  static DraftStakes of(const DraftOptions &options, int decodes, float tokenCost);
  /// Whether any guess can be sure enough.
  bool canBeMet() const;
};

/// A source of guesses. It sees no clock, so that the same jobs give the same steps.
class Drafter {
public:
  /// Null for no drafts. Refuses a source that cannot be had.
  static std::unique_ptr<Drafter> make(const DraftOptions &options, DraftLayer layer = {});
  /// The same refusals, before anything is loaded.
  static void check(const DraftOptions &options, bool hasLayer);
  virtual ~Drafter() = default;

  /// All of a step's requests come at once, so that a model can serve them as a batch. The device is idle meanwhile.
  virtual void propose(std::span<DraftRequest> requests, const DraftStakes &stakes) = 0;

  /// Whether it must `follow` every step, prompts too, before another step runs or a page is dealt out.
  virtual bool followsSteps() const { return false; }
  /// `stakes` are those that the next step is likely to have.
  virtual void follow(std::span<SteppedSequence> /*stepped*/, const DraftStakes & /*stakes*/) {}
};

} // namespace mlac
