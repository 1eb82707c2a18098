#include "support/Error.h"
#include "test/fuzz/Mutator.h"
#include "test/fuzz/Target.h"

#include <gmock/gmock.h>

namespace mlac::fuzz {
namespace {

constexpr int kMutations = 1500;

class FuzzTarget : public testing::TestWithParam<Target> {};

TEST_P(FuzzTarget, AcceptsItsSeeds) {
  for (const std::string &seed : GetParam().seeds)
    EXPECT_NO_THROW(GetParam().exercise(seed)) << seed;
}

TEST_P(FuzzTarget, AMutationIsRefusedOrKeepsTheProperties) {
  const Target &target = GetParam();
  int accepted = 0, refused = 0;
  for (int i = 0; i < kMutations; ++i) {
    const std::string input = mutate(target.seeds[i % target.seeds.size()], target.seeds, i);
    try {
      target.exercise(input);
      ++accepted;
    } catch (const Error &) {
      ++refused;
    } catch (const std::exception &finding) {
      FAIL() << "mutation " << i << ": " << finding.what() << '\n' << testing::PrintToString(input);
    }
  }
  // Otherwise the mutations test only one side of the reader.
  EXPECT_GT(accepted, kMutations / 50);
  EXPECT_GT(refused, kMutations / 50);
}

INSTANTIATE_TEST_SUITE_P(Readers, FuzzTarget, testing::ValuesIn(allTargets()),
                         [](const auto &each) { return each.param.name; });

} // namespace
} // namespace mlac::fuzz
