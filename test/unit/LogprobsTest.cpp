#include "runtime/schedule/Logprobs.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

namespace mlac {
namespace {

std::vector<int> topTokens(const std::vector<float> &logits, int count) {
  std::vector<int> tokens;
  for (const TokenLogprob &entry : logprobsOf(logits, 0, count).top)
    tokens.push_back(entry.token);
  return tokens;
}

TEST(Logprobs, AgreeWithDoublePrecision) {
  for (const int width : {1, 31, 1025, 129280})
    for (const float spread : {0.1F, 3.0F, 60.0F}) {
      std::mt19937 random(width);
      std::normal_distribution<float> normal(500, spread);
      std::vector<float> logits(width);
      std::ranges::generate(logits, [&] { return normal(random); });
      const double largest = std::ranges::max(logits);
      double sum = 0;
      for (const float logit : logits)
        sum += std::exp(logit - largest);
      const double exact = logits.back() - largest - std::log(sum);
      EXPECT_NEAR(logprobsOf(logits, width - 1, 0).chosen, exact, 1e-6 + 1e-7 * std::abs(exact));
    }
}

TEST(Logprobs, TheLikeliestComeFirstAndEqualsInTheOrderOfTheirIds) {
  EXPECT_THAT(topTokens({1, 3, 2, 3, 2}, 3), testing::ElementsAre(1, 3, 2));
  EXPECT_THAT(topTokens({1, 2}, 5), testing::ElementsAre(1, 0));
  EXPECT_THAT(topTokens({1, 2}, 0), testing::IsEmpty());
}

TEST(Logprobs, TheChosenTokenHasTheBitsOfItsTopEntry) {
  const Logprobs logprobs = logprobsOf(std::vector{0.1F, 7.3F, -2.9F, 5.7F}, 3, 2);
  EXPECT_EQ(logprobs.chosen, logprobs.top.at(1).logprob);
}

TEST(Logprobs, OneValueAnywhereMakesARowNotFinite) {
  EXPECT_TRUE(areFinite(std::vector(70, 3e38F)));
  for (const float bad : {NAN, INFINITY, -INFINITY})
    for (const int place : {0, 33, 69}) {
      std::vector logits(70, 1.0F);
      logits[place] = bad;
      EXPECT_FALSE(areFinite(logits));
    }
}

TEST(Logprobs, AnImpossibleTokenTakesNothingFromTheOthers) {
  EXPECT_FLOAT_EQ(logprobsOf(std::vector{1.0F, -INFINITY, 1.0F}, 0, 0).chosen, std::log(0.5F));
}

} // namespace
} // namespace mlac
