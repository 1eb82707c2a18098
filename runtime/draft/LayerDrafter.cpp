#include "runtime/draft/LayerDrafter.h"

#include <algorithm>

namespace mlac {
namespace {

/// Before any trial. Released layers do better than this with their first guess, and are not trained for further ones.
constexpr float kFirstChance = 0.7F, kFurtherShare = 0.75F;
/// Each further guess takes a step of the layer and the head. This is an estimate of that, as a share of the model's.
constexpr float kFurtherCost = 0.1F;
/// A guess reads the whole head. Where guesses are not worth running, one in so many tokens tells when that changes.
constexpr size_t kProbeSpacing = 8;

struct LayerMemory final : DraftMemory {
  /// The new tokens test the guesses, so it also learns from those that were never run.
  void learnFrom(std::span<const int> tokens) {
    for (size_t ahead = 0; ahead < guesses.size() && known + ahead < tokens.size(); ++ahead) {
      const bool isHit = guesses[ahead] == tokens[known + ahead];
      (ahead == 0 ? first : further).add(isHit);
      if (!isHit)
        break;
    }
    guesses.clear();
    known = tokens.size();
  }

  float firstChance() const { return first.chance(kFirstChance); }

  bool isFirstWorthRunning(const DraftStakes &stakes) const { return !stakes.adapts || firstChance() >= stakes.first; }

  bool isFirstWorthMaking(const DraftStakes &stakes) const {
    return isFirstWorthRunning(stakes) || known % kProbeSpacing == 0;
  }

  bool isAnotherWorthMaking(const DraftStakes &stakes) const {
    float chance = firstChance();
    for (size_t ahead = 0; ahead < guesses.size(); ++ahead)
      chance *= further.chance(kFurtherShare * firstChance());
    return isFirstWorthRunning(stakes) && chance >= stakes.further + kFurtherCost;
  }

  std::vector<int> guesses;
  size_t known = 0; ///< the tokens that those follow
  GuessRecord first, further;
  std::unique_ptr<DraftMemory> ofLookup;
};

LayerMemory &layerMemoryIn(std::unique_ptr<DraftMemory> &memory) {
  if (!memory)
    memory = std::make_unique<LayerMemory>();
  return static_cast<LayerMemory &>(*memory);
}

/// One sequence's way through the draft's steps. It writes only to pages that the model's step has just written.
class Chain {
public:
  Chain(SteppedSequence &stepped, std::span<const CacheGroup> groups, const DraftStakes &stakes)
      : stepped(&stepped), memory(&layerMemoryIn(*stepped.memory)), groups(groups), firstState{stepped.append, 0} {
    memory->learnFrom(stepped.tokens);
    if (!memory->isFirstWorthMaking(stakes))
      stepped.most = 0;
    const std::span<const int> following = stepped.tokens.subspan(stepped.sequence.length + 1);
    tokens.assign(following.begin(), following.begin() + std::min<int64_t>(stepped.standing, std::ssize(following)));
    tokens.resize(stepped.standing); // a job may end with no token after its last, and others may still read that row
    for (size_t index = 0; const CacheGroup &group : groups) {
      PageTable &table = stepped.sequence.tables[index++];
      table.pages.resize(group.pagesFor(end()) - table.first); // without those of failed guesses
    }
  }

  bool guesses() const { return stepped->most > 0; }
  Append append() const {
    return {&stepped->sequence, tokens, guesses() ? Outputs::Last : Outputs::None, {}, firstState};
  }

  /// Takes the choice of its append, which was that `place` in the step. Returns whether it has another.
  bool takeGuess(int token, int place, const DraftStakes &stakes) {
    if (token == kNoToken)
      return false;
    memory->guesses.push_back(token);
    const auto hasNextRow = [&](const CacheGroup &group) { return end() % group.pageTokens() != 0; };
    if (std::ssize(memory->guesses) == stepped->most || !std::ranges::all_of(groups, hasNextRow) ||
        !memory->isAnotherWorthMaking(stakes))
      return false;
    firstState = {place, static_cast<int>(tokens.size()) - 1};
    stepped->sequence.length = end();
    tokens = {token};
    return true;
  }

private:
  int end() const { return stepped->sequence.length + static_cast<int>(tokens.size()); }

  SteppedSequence *stepped;
  LayerMemory *memory;
  std::span<const CacheGroup> groups;
  StepToken firstState;
  std::vector<int> tokens;
};

} // namespace

void LayerDrafter::follow(std::span<SteppedSequence> stepped, const DraftStakes &stakes) {
  std::vector<Chain> chains;
  chains.reserve(stepped.size());
  for (SteppedSequence &each : stepped)
    chains.emplace_back(each, layer.groups, stakes);
  while (!chains.empty()) {
    std::vector<Append> appends(chains.size());
    std::ranges::transform(chains, appends.begin(), &Chain::append);
    const std::span<const int> choices = layer.step(appends);
    std::vector<Chain> longer;
    for (int place = 0, output = 0; place < std::ssize(chains); ++place)
      if (chains[place].guesses() && chains[place].takeGuess(choices[output++], place, stakes))
        longer.push_back(std::move(chains[place]));
    chains = std::move(longer);
  }
}

void LayerDrafter::propose(std::span<DraftRequest> requests, const DraftStakes &stakes) {
  for (DraftRequest &request : requests) {
    LayerMemory &memory = layerMemoryIn(*request.memory);
    if (memory.known == request.tokens.size() && memory.isFirstWorthRunning(stakes))
      request.guesses = memory.guesses;
    if (!alsoLooksUp)
      continue;
    // A quotation goes on for longer than the layer can see. Its guesses count where the layer does not object.
    DraftRequest quoting = {request.tokens, request.sequence, &memory.ofLookup, request.most};
    lookup.propose({&quoting, 1}, stakes);
    if (quoting.guesses.size() > request.guesses.size() &&
        (request.guesses.empty() || request.guesses.front() == quoting.guesses.front()))
      request.guesses = std::move(quoting.guesses);
  }
}

} // namespace mlac
