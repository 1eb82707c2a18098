#include "frontends/config/Rope.h"

#include "test/unit/Refuses.h"
#include "test/unit/TemporaryFolder.h"

#include <cmath>

namespace mlac {
namespace {

constexpr int64_t kWidth = 64, kMaxContext = 163840;
constexpr double kTolerance = 1e-6;

RopeSettings ropeOf(const Json &config) {
  const TemporaryFolder folder;
  writeFile(folder / "config.json", config.dump());
  return readRope(Config::read(folder / "config.json"), kWidth, kMaxContext);
}

/// 4,096 trained positions stretched 40 times, with `changes` to the scaling. A null removes a key.
RopeSettings yarnWith(const Json &changes = Json::object()) {
  Json scaling = {{"type", "yarn"}, {"factor", 40}, {"original_max_position_embeddings", 4096}};
  scaling.merge_patch(changes);
  return ropeOf({{"rope_scaling", scaling}});
}

/// Pairs up to `low` keep their frequency, those from `high` on have a 40th of it, and a line joins the two.
void expectRamp(const RopeSettings &rope, double low, double high) {
  ASSERT_EQ(std::ssize(rope.frequencies), kWidth / 2);
  for (int pair = 0; pair < kWidth / 2; ++pair) {
    const double share = pair <= low ? 1 : pair >= high ? 0.025 : 1 - 0.975 * (pair - low) / (high - low);
    EXPECT_NEAR(rope.frequencies[pair] / std::pow(10.0, -pair / 8.0), share, kTolerance) << "pair " << pair;
  }
}

TEST(Rope, WithoutScalingFrequenciesFallGeometrically) {
  const RopeSettings rope = ropeOf(Json::object());
  ASSERT_EQ(std::ssize(rope.frequencies), kWidth / 2);
  EXPECT_FLOAT_EQ(rope.frequencies[0], 1);
  EXPECT_FLOAT_EQ(rope.frequencies[8], 0.1F);
  EXPECT_FLOAT_EQ(rope.frequencies[24], 0.001F);
  EXPECT_EQ(rope.amplitude, 1);
  EXPECT_EQ(rope.scoreFactor, 1);
}

TEST(Rope, ThetaIsFoundInBothSpellings) {
  EXPECT_FLOAT_EQ(ropeOf({{"rope_theta", 1e6}, {"rope_scaling", nullptr}}).frequencies[16], 0.001F);
  EXPECT_FLOAT_EQ(ropeOf({{"rope_parameters", {{"rope_type", "default"}, {"rope_theta", 1e6}}}}).frequencies[16],
                  0.001F);
}

// With theta = 10^4 and 32 pairs, the pair that turns n times in L positions is 8 log10(L / (2 pi n)).
// For L = 4,096 that is 10.472241 at 32 turns and 22.513441 at one.
TEST(Yarn, TheRampSpansWholePairs) { expectRamp(yarnWith(), 10, 23); }

TEST(Yarn, WithoutTruncationTheRampEndsBetweenPairs) {
  expectRamp(yarnWith({{"truncate", false}}), 10.472241, 22.513441);
}

// 64 turns: 8.06. 2 turns: 20.11.
TEST(Yarn, TheBetasMoveTheRamp) { expectRamp(yarnWith({{"beta_fast", 64}, {"beta_slow", 2}}), 8, 21); }

// L = 163,840 gives 23.29 and 35.33, so the last pair is still on the ramp.
TEST(Yarn, TheTrainedContextDefaultsToTheModels) {
  expectRamp(yarnWith({{"original_max_position_embeddings", nullptr}}), 23, 36);
}

// L = 6 gives -12.2 and -0.16, and both ends become pair 0.
TEST(Yarn, AnEmptyRampIsAStep) { expectRamp(yarnWith({{"original_max_position_embeddings", 6}}), 0, 1); }

// A strength s has the magnitude 1 + 0.1 s ln 40: 1.2608038 for 0.707, and 1.3688879 for 1.
TEST(Yarn, EqualStrengthsScaleOnlyTheScores) {
  const RopeSettings rope = yarnWith({{"mscale", 0.707}, {"mscale_all_dim", 0.707}});
  EXPECT_EQ(rope.amplitude, 1);
  EXPECT_NEAR(rope.scoreFactor, 1.2608038 * 1.2608038, kTolerance);
}

TEST(Yarn, UnequalStrengthsGiveTheirRatioAsTheAmplitude) {
  const RopeSettings rope = yarnWith({{"mscale", 0.707}, {"mscale_all_dim", 1}});
  EXPECT_NEAR(rope.amplitude, 1.2608038 / 1.3688879, kTolerance);
  EXPECT_NEAR(rope.scoreFactor, 1.3688879 * 1.3688879, kTolerance);
}

TEST(Yarn, OneStrengthAloneGivesTheStandardAmplitude) {
  const RopeSettings rope = yarnWith({{"mscale", 0.707}});
  EXPECT_NEAR(rope.amplitude, 1.3688879, kTolerance);
  EXPECT_EQ(rope.scoreFactor, 1);
}

TEST(Yarn, AGivenAttentionFactorIsTheAmplitude) { EXPECT_EQ(yarnWith({{"attention_factor", 1.5}}).amplitude, 1.5); }

TEST(Rope, ImpossibleSettingsAreRefusedByTheirKey) {
  EXPECT_THAT([] { ropeOf({{"rope_theta", 1}}); }, refuses(R"("rope_theta" is 1, but it must be above 1)"));
  EXPECT_THAT([] { yarnWith({{"type", "spiral"}}); }, refuses(R"("rope_scaling.type" is "spiral")"));
  EXPECT_THAT([] { yarnWith({{"type", nullptr}}); }, refuses(R"("rope_scaling.rope_type" is missing)"));
  EXPECT_THAT([] { yarnWith({{"factor", nullptr}}); }, refuses(R"("rope_scaling.factor" is missing)"));
  EXPECT_THAT([] { yarnWith({{"factor", 0}}); }, refuses(R"("rope_scaling.factor" is 0)"));
}

} // namespace
} // namespace mlac
