#include "runtime/offload/ExpertChoice.h"
#include "runtime/artifact/Plan.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

namespace mlac {
namespace {

/// Tokens that each pick experts in every layer, by Zipf's law over an order of that layer's own.
class Traffic {
public:
  Traffic(int layers, int layerExperts, double share)
      : choice(layers, layerExperts), layers(layers), layerExperts(layerExperts),
        seats(static_cast<int>(share * layers * layerExperts)), random(seats) {
    choice.seat(seats);
  }

  void skew(double exponent) {
    std::vector<double> weights(layerExperts);
    for (int rank = 0; rank < layerExperts; ++rank)
      weights[rank] = std::pow(rank + 1, -exponent);
    draws.clear();
    for (int layer = 0; layer < layers; ++layer) {
      std::ranges::shuffle(weights, random);
      draws.emplace_back(weights.begin(), weights.end());
    }
  }

  struct Outcome {
    int hits = 0, swaps = 0;
    int bestHits = 0; ///< of the fixed choice that suits these very tokens
  };

  /// As on a GPU, a swap takes effect one step after it is proposed.
  Outcome run(int tokens) {
    Outcome outcome;
    std::vector<int> counts(choice.seats().size());
    for (int token = 0; token < tokens; ++token) {
      const std::vector<ExpertChoice::Swap> swaps = choice.proposeSwaps(Offload::kMostMoves);
      for (const int expert : pick()) {
        choice.countPick(expert);
        ++counts[expert];
        outcome.hits += choice.seats()[expert] == ExpertChoice::kNoSeat ? 0 : 1;
      }
      for (const ExpertChoice::Swap &swap : swaps)
        choice.apply(swap);
      outcome.swaps += static_cast<int>(swaps.size());
    }
    std::ranges::sort(counts, std::greater());
    outcome.bestHits = std::reduce(counts.begin(), counts.begin() + seats);
    return outcome;
  }

  ExpertChoice choice;

private:
  std::vector<int> pick() {
    constexpr int64_t kPicks = 6;
    std::vector<int> picks;
    for (int layer = 0; layer < layers; ++layer)
      while (std::ssize(picks) < kPicks * (layer + 1))
        if (const int expert = layer * layerExperts + draws[layer](random); std::ranges::count(picks, expert) == 0)
          picks.push_back(expert);
    return picks;
  }

  int layers, layerExperts, seats;
  std::mt19937 random;
  std::vector<std::discrete_distribution<int>> draws;
};

// V2-Lite's shape, with a quarter on the GPU.
TEST(ExpertChoice, FollowsSkewedTrafficThatChanges) {
  for (const double exponent : {0.5, 1.0}) {
    Traffic traffic(26, 64, 0.25);
    for (int half = 0; half < 2; ++half) {
      traffic.skew(exponent);
      traffic.run(1000);
      const Traffic::Outcome outcome = traffic.run(500);
      EXPECT_GE(outcome.hits, 0.9 * outcome.bestHits) << "exponent " << exponent << ", half " << half;
    }
  }
}

// A swap reads as much of the host's memory as a miss.
TEST(ExpertChoice, EvenTrafficMovesAlmostNothing) {
  Traffic traffic(26, 64, 0.5);
  traffic.skew(0);
  const Traffic::Outcome outcome = traffic.run(1000);
  EXPECT_LT(outcome.swaps, outcome.hits / 100);
}

TEST(ExpertChoice, StartsEvenlyAndThenSeatsTheLeaders) {
  ExpertChoice choice(2, 3);
  choice.seat(3);
  constexpr int kNone = ExpertChoice::kNoSeat;
  EXPECT_THAT(choice.seats(), testing::ElementsAre(0, 2, kNone, 1, kNone, kNone));
  choice.countPick(5);
  choice.seat(2);
  EXPECT_THAT(choice.seats(), testing::ElementsAre(1, kNone, kNone, kNone, kNone, 0));
}

TEST(ExpertChoice, NothingMovesWithNoSeatsOrAll) {
  for (const double share : {0.0, 1.0}) {
    Traffic traffic(2, 16, share);
    traffic.skew(1);
    EXPECT_EQ(traffic.run(100).swaps, 0);
  }
}

} // namespace
} // namespace mlac
