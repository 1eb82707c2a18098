#include "runtime/draft/Drafter.h"

#include "runtime/draft/LayerDrafter.h"
#include "runtime/draft/Lookup.h"
#include "support/Error.h"

#include <algorithm>

namespace mlac {
namespace {

/// A source that was asked for by name drafts whatever has a fair chance.
constexpr float kFairChance = 0.1F;
/// A step of one token has a program of its own, which a first guess gives up.
constexpr float kLeastFirstChance = 0.45F;
/// The costs are rough, and a guess that only breaks even is not worth the risk.
constexpr float kMargin = 1.15F;
constexpr float kSurestGuess = 0.95F;

} // namespace

// With n decodes, a step takes 1 + c (n - 1) and a guess adds c. It pays if its chance of a token beats the step's own
// rate: for c = 0.25 that is 0.25 alone, 0.57 among 4, and 0.84 among 16.
DraftStakes DraftStakes::of(const DraftOptions &options, int decodes, float tokenCost) {
  if (options.source != DraftOptions::Source::Auto)
    return {kFairChance, kFairChance};
  const auto count = static_cast<float>(decodes);
  const float chance = kMargin * tokenCost * count / (1 + tokenCost * (count - 1));
  return {std::max(chance, kLeastFirstChance), chance, true};
}

bool DraftStakes::canBeMet() const { return first < kSurestGuess; }

void Drafter::check(const DraftOptions &options, bool hasLayer) {
  if (options.tokens < 0 || options.tokens > DraftOptions::kMostTokens)
    fail("a draft has 0 to ", DraftOptions::kMostTokens, " tokens, not ", options.tokens);
  if (options.source == DraftOptions::Source::Mtp && !hasLayer)
    fail("--draft mtp needs a draft layer, and this artifact has none. Compile it from a checkpoint that holds one "
         "(num_nextn_predict_layers in its config), or use --draft lookup");
}

std::unique_ptr<Drafter> Drafter::make(const DraftOptions &options, DraftLayer layer) {
  if (options.mostTokens() == 0)
    return nullptr;
  check(options, static_cast<bool>(layer.step));
  if (!layer.step || !options.usesLayer())
    return std::make_unique<LookupDrafter>();
  return std::make_unique<LayerDrafter>(std::move(layer), /*alsoLooksUp=*/options.source == DraftOptions::Source::Auto);
}

} // namespace mlac
