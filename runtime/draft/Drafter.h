#pragma once

#include "runtime/cache/Sequence.h"
#include "runtime/draft/DraftOptions.h"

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
  static std::unique_ptr<Drafter> make(const DraftOptions &options);
  /// The same refusals, before anything is loaded.
  static void check(const DraftOptions &options);
  virtual ~Drafter() = default;

  /// All of a step's requests come at once, so that a model can serve them as a batch. The device is idle meanwhile.
  virtual void propose(std::span<DraftRequest> requests, const DraftStakes &stakes) = 0;
};

} // namespace mlac
