#pragma once

#include "runtime/draft/Lookup.h"

namespace mlac {

/// Multi-token prediction: guesses by the checkpoint's draft layer. Row t of that layer's cache follows from the
/// model's state at t and from token t + 1, and lies in the same page as the model's own row t. So prefix reuse,
/// preemption and rolling back need nothing of their own.
class LayerDrafter final : public Drafter {
public:
  LayerDrafter(DraftLayer layer, bool alsoLooksUp) : layer(std::move(layer)), alsoLooksUp(alsoLooksUp) {}

  bool followsSteps() const override { return true; }
  /// Fills the layer's cache, and makes the guesses while the device still has the states.
  void follow(std::span<SteppedSequence> stepped, const DraftStakes &stakes) override;
  void propose(std::span<DraftRequest> requests, const DraftStakes &stakes) override;

private:
  DraftLayer layer;
  bool alsoLooksUp;
  LookupDrafter lookup;
};

} // namespace mlac
