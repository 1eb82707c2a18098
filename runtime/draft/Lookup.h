#pragma once

#include "runtime/draft/Drafter.h"

namespace mlac {

/// Prompt lookup: guesses that a sequence goes on as it did after the longest earlier match of its end. Of equal
/// matches it takes the latest. It reads no other sequence.
class LookupDrafter final : public Drafter {
public:
  void propose(std::span<DraftRequest> requests, const DraftStakes &stakes) override;
};

} // namespace mlac
