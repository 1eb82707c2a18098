#pragma once

#include <cstdint>

namespace mlac {

/// Speculative decoding: a step also runs guesses at a sequence's next tokens, and keeps those that it would have
/// chosen.
struct DraftOptions {
  enum class Source : uint8_t {
    Auto, ///< the best that the artifact has, as far as it is likely to pay
    None,
    Lookup, ///< what followed the longest earlier match in the sequence's own tokens
    Mtp     ///< the checkpoint's draft layer
  };
  static constexpr int kMostTokens = 64;

  Source source = Source::Auto;
  int tokens = 7; ///< the most that one sequence drafts in a step

  int mostTokens() const { return source == Source::None ? 0 : tokens; }
  bool usesLayer() const { return mostTokens() > 0 && source != Source::Lookup; }
};

} // namespace mlac
