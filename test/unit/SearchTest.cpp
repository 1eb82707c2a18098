#include "driver/tuning/Search.h"

#include "test/unit/Refuses.h"

#include <gmock/gmock.h>

#include <limits>

using namespace mlac;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

namespace {

struct FakeVariant {
  std::string name;
  double microseconds = 10;
  float error = 0;
  bool spills = false;
  double costToOthers = 0;
  double withNeighbours = 0;
};

SearchResult search(const std::map<std::string, std::vector<FakeVariant>> &sites) {
  const auto run = [&](size_t number, const Variants &pinned) {
    Trial trial = {{}, {0}, {{1, 1}}};
    for (const auto &[name, variants] : sites) {
      Site site = {name, {}, number < variants.size() ? number : 0};
      for (const FakeVariant &variant : variants) {
        if (pinned.contains(name) && pinned.at(name) == variant.name)
          site.taken = site.variants.size();
        site.variants.push_back(variant.name);
      }
      const FakeVariant &taken = variants[site.taken];
      trial.sites[name] = {site, {{0, taken.microseconds}}, taken.spills, taken.withNeighbours};
      trial.stepMicroseconds[0] += taken.microseconds + taken.costToOthers;
      trial.logits[0][0] += taken.error;
    }
    return trial;
  };
  return searchVariants(run, [](size_t, size_t) {});
}

TEST(Search, EachSiteGetsItsFastestVariant) {
  const SearchResult result =
      search({{"a", {{"0"}, {"1", 8}, {"2", 9}}}, {"b", {{"0"}, {"1", 12}, {"2", 11}, {"3", 5, 1e-3F}}}});
  EXPECT_EQ(result.sites.at("a").variant, "1");
  EXPECT_EQ(result.sites.at("b").variant, "3");
  EXPECT_THAT(result.sites.at("b").microseconds.at("1"), ElementsAre(12));
  EXPECT_EQ(result.changed, 2);
  EXPECT_THAT(result.wrong, IsEmpty());
}

TEST(Search, AWrongVariantLosesAndItsNeighbourDoesNot) {
  for (const float error : {0.1F, std::numeric_limits<float>::quiet_NaN()}) {
    const SearchResult result = search({{"a", {{"0"}, {"1", 1, error}}}, {"b", {{"0"}, {"1", 5}}}});
    EXPECT_EQ(result.sites.at("a").variant, "0");
    EXPECT_EQ(result.sites.at("b").variant, "1");
    EXPECT_THAT(result.wrong, ElementsAre(Pair("a", "1")));
  }
}

TEST(Search, NoiseAndSpillsDoNotWin) {
  EXPECT_EQ(search({{"a", {{"0"}, {"1", 9.9}, {"2", 5, 0, true}}}}).sites.at("a").variant, "0");
}

TEST(Search, AGainAtTheStepsCostIsTakenBack) {
  const SearchResult result = search({{"a", {{"0"}, {"1", 8, 0, false, 4}}}});
  EXPECT_EQ(result.sites.at("a").variant, "0");
  EXPECT_EQ(result.changed, 0);
}

TEST(Search, OneTokenMustGainWithItsNeighbours) {
  const SearchResult result = search({{"moves", {{"0", 10, 0, false, 0, 30}, {"1", 8, 0, false, 0, 30}}},
                                      {"saves", {{"0", 10, 0, false, 0, 30}, {"1", 8, 0, false, 0, 28}}}});
  EXPECT_EQ(result.sites.at("moves").variant, "0");
  EXPECT_EQ(result.sites.at("saves").variant, "1");
}

TEST(Search, NothingIsCheckedAgainstNaN) {
  EXPECT_THAT([] { search({{"a", {{"0", 10, std::numeric_limits<float>::quiet_NaN()}}}}); }, refuses("not finite"));
}

} // namespace
