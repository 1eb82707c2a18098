#include "runtime/artifact/Work.h"

#include <algorithm>

namespace mlac {
namespace {

/// The (token, key) pairs among the keys below `endKey`, for a sequence's first `tokens` tokens.
double causalPairs(double tokens, double endKey) {
  const double keys = std::min(tokens, endKey);
  return keys * (keys + 1) / 2 + (tokens - keys) * keys;
}

} // namespace

Cost Work::costIn(const Step &step, std::span<const StepSequence> sequences) const {
  // The first of the rows, and their end.
  const std::array<std::pair<int, int>, kWorkRowsNames.size()> ranges = {{{0, step.tokens},
                                                                          {0, step.outputs},
                                                                          {0, step.decodeRows},
                                                                          {0, step.piecePages * kPageTokens},
                                                                          {step.decodeRows, step.tokens},
                                                                          {0, step.decodes},
                                                                          {step.decodes, step.decodeRows}}};
  const auto [first, end] = ranges[static_cast<size_t>(rows)];
  const double count = end - first;
  Cost cost = {count * static_cast<double>(rowBytes), count * static_cast<double>(rowOperations)};

  // The keys that have left a token's window are those that the token `window` places earlier would see without one.
  const auto seenPairs = [&](int tokens, int endKey) {
    const int64_t earlier = window == 0 ? 0 : std::max<int64_t>(tokens - window, 0);
    return causalPairs(tokens, endKey) - causalPairs(static_cast<double>(earlier), endKey);
  };
  for (const StepSequence &sequence : sequences) {
    if (sequence.firstToken < first || sequence.firstToken >= end)
      continue;
    const auto pairsBelow = [&](int key) {
      return seenPairs(sequence.context, key) - seenPairs(sequence.context - sequence.tokens, key);
    };
    const int64_t oldestKey = window == 0 ? 0 : sequence.context - sequence.tokens - window + 1;
    int firstKey = static_cast<int>(std::max<int64_t>(oldestKey, 0));
    int endKey = sequence.context;
    if (rows == WorkRows::Prompts && window == 0) {
      const int pieceKey = (step.pieceStart - sequence.firstPage) * kPageTokens;
      firstKey = std::clamp(pieceKey, 0, sequence.context);
      endKey = std::clamp(pieceKey + step.piecePages * kPageTokens, 0, sequence.context);
    }
    cost += {static_cast<double>(keyBytes) * (endKey - firstKey),
             static_cast<double>(pairOperations) * (pairsBelow(endKey) - pairsBelow(firstKey))};
  }
  return cost;
}

} // namespace mlac
