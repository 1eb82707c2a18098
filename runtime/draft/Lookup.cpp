#include "runtime/draft/Lookup.h"

#include <array>
#include <bit>
#include <utility>

namespace mlac {
namespace {

/// A longer match is hardly surer, and this bounds a search of repetitive text.
constexpr int kLongestMatch = 32;
/// Matches of 1, 2 to 3, 4 to 7 tokens, and so on.
constexpr int kMatchClasses = std::bit_width(unsigned{kLongestMatch});

/// The end of a sequence equals the `length` tokens before `next`.
struct Match {
  int next = 0, length = 0;
};

/// Chains the places of tokens whose ids end in the same bits, since the device waits while a match is sought.
class Places {
public:
  /// `tokens` start with those of the call before.
  Match findLongest(std::span<const int> tokens) {
    const int size = static_cast<int>(tokens.size());
    for (int place = static_cast<int>(earlier.size()); place < size; ++place)
      earlier.push_back(std::exchange(latest[static_cast<unsigned>(tokens[place]) % latest.size()], place + 1));
    Match best;
    for (int next = earlier.back(); next > best.length && best.length < kLongestMatch; next = earlier[next - 1]) {
      int length = 0;
      while (length < std::min(next, kLongestMatch) && tokens[next - 1 - length] == tokens[size - 1 - length])
        ++length;
      if (length > best.length)
        best = {next, length};
    }
    return best;
  }

private:
  // Each holds the place after a token, or 0 for none.
  std::array<int, 2048> latest = {};
  std::vector<int> earlier; ///< for each place, the one before it in its chain
};

class LookupMemory final : public DraftMemory {
public:
  /// Every new token tests the match, so it learns from guesses that were never run.
  void follow(std::span<const int> tokens) {
    for (; match.length > 0 && seen < tokens.size(); ++seen) {
      const bool goesOn = tokens[seen] == tokens[match.next];
      records[classOf(match.length)].add(goesOn);
      match = goesOn ? Match{match.next + 1, match.length + 1} : Match();
    }
    if (match.length == 0)
      match = places.findLongest(tokens);
    seen = tokens.size();
  }

  void guess(DraftRequest &request, const DraftStakes &stakes) const {
    std::vector<int> &guesses = request.guesses;
    float chance = 1;
    for (int ahead = 0; match.length > 0 && ahead < request.most; ++ahead) {
      chance *= chanceAfter(match.length + ahead, stakes.adapts);
      if (chance < (ahead == 0 ? stakes.first : stakes.further))
        return;
      // A match may run into the sequence's end, and then into the guesses themselves.
      const size_t place = match.next + ahead;
      const int token = place < seen ? request.tokens[place] : guesses[place - seen];
      guesses.push_back(token);
    }
  }

private:
  static int classOf(int length) {
    return static_cast<int>(std::bit_width(static_cast<unsigned>(std::min(length, kLongestMatch)))) - 1;
  }

  /// Before any trial, 1 in 4 after one token, 1 in 2 after three, and 9 in 10 after 27.
  float chanceAfter(int length, bool adapts) const {
    const auto counted = static_cast<float>(std::min(length, kLongestMatch));
    const float expected = counted / (counted + 3);
    return adapts ? records[classOf(length)].chance(expected) : expected;
  }

  Places places;
  Match match;
  size_t seen = 0;
  std::array<GuessRecord, kMatchClasses> records; ///< of how often each class has gone on
};

} // namespace

void LookupDrafter::propose(std::span<DraftRequest> requests, const DraftStakes &stakes) {
  for (DraftRequest &request : requests) {
    if (!*request.memory)
      *request.memory = std::make_unique<LookupMemory>();
    auto &memory = static_cast<LookupMemory &>(**request.memory);
    memory.follow(request.tokens);
    memory.guess(request, stakes);
  }
}

} // namespace mlac
