#include "runtime/devices/cuda/Pacing.h"

#include <gmock/gmock.h>

using namespace mlac::cuda;
using testing::ElementsAre;

namespace {

TEST(Pacing, EveryOtherKernelTakesOverHalfAnSm) {
  EXPECT_THAT(paceSharedBytes(std::vector<unsigned>{0, 90'000, 100, 100}),
              ElementsAre(kOverHalf, 90'000, kOverHalf, kOverAThird));
}

TEST(Pacing, ALargeKernelKeepsSmallNeighbours) {
  EXPECT_THAT(paceSharedBytes(std::vector<unsigned>{0, 130'000, 0, 0}),
              ElementsAre(kOverAThird, 130'000, kOverAThird, kOverHalf));
}

} // namespace
