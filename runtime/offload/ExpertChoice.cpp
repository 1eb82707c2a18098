#include "runtime/offload/ExpertChoice.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

namespace mlac {
namespace {

/// Scores halve whenever the mean expert has had this many picks. For 6 of 64, that is every 170 tokens.
constexpr int kPicksToFade = 16;
/// The deviations by which a lead must pass 0, if picks were Poisson's.
constexpr float kLeastLead = 2.5F;

} // namespace

ExpertChoice::ExpertChoice(int layers, int layerExperts)
    : layerExperts(layerExperts), scores(static_cast<size_t>(layers) * layerExperts), seatOf(scores.size(), kNoSeat) {}

void ExpertChoice::seat(int count) {
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int expert) { return std::tuple(-scores[expert], expert % layerExperts, expert); });
  for (int rank = 0; rank < std::ssize(order); ++rank)
    seatOf[order[rank]] = rank < count ? rank : kNoSeat;
}

void ExpertChoice::countPick(int expert) {
  scores[expert] += 1;
  if (++picksSinceFading < kPicksToFade * std::ssize(scores))
    return;
  picksSinceFading = 0;
  for (float &score : scores)
    score = score < 1e-3F ? 0 : score / 2; // never subnormal
}

std::vector<ExpertChoice::Swap> ExpertChoice::proposeSwaps(int most) const {
  std::vector<Swap> swaps;
  const auto isTaken = [&](int expert) {
    return std::ranges::any_of(swaps,
                               [&](const Swap &swap) { return swap.entering == expert || swap.leaving == expert; });
  };
  while (std::ssize(swaps) < most) {
    Swap swap = {};
    float best = 0, worst = HUGE_VALF;
    for (int expert = 0; expert < std::ssize(scores); ++expert) {
      const float score = scores[expert];
      if (score > best && seatOf[expert] == kNoSeat && !isTaken(expert)) {
        swap.entering = expert;
        best = score;
      } else if (score < worst && seatOf[expert] != kNoSeat && !isTaken(expert)) {
        swap.leaving = expert;
        worst = score;
      }
    }
    if (best - worst <= kLeastLead * std::sqrt(best + worst))
      break;
    swaps.push_back(swap);
  }
  return swaps;
}

void ExpertChoice::apply(const Swap &swap) { seatOf[swap.entering] = std::exchange(seatOf[swap.leaving], kNoSeat); }

} // namespace mlac
