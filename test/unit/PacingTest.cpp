#include "runtime/devices/cuda/Pacing.h"

#include <gmock/gmock.h>

using namespace mlac::cuda;
using testing::ElementsAre;

namespace {

TEST(Pacing, EveryOtherKernelTakesOverHalfAnSm) {
  EXPECT_THAT(paceSharedBytes(std::vector<PacedLaunch>{{0}, {90'000}, {100}, {100}}, 132),
              ElementsAre(kOverHalf, 90'000, kOverHalf, kOverAThird));
}

TEST(Pacing, ALargeKernelKeepsSmallNeighbours) {
  EXPECT_THAT(paceSharedBytes(std::vector<PacedLaunch>{{0}, {130'000}, {0}, {0}}, 132),
              ElementsAre(kOverAThird, 130'000, kOverAThird, kOverHalf));
}

TEST(Pacing, ALongKernelTakesOverHalfUnlessTheOneBeforeKeepsEverySmBusy) {
  const PacedLaunch brief = {0, 132};
  const PacedLaunch full = {0, 132, kLongBytes};
  const PacedLaunch partial = {0, 128, kLongBytes};
  EXPECT_THAT(paceSharedBytes(std::vector{brief, full, partial, full}, 132),
              ElementsAre(kOverAThird, kOverHalf, kOverAThird, kOverHalf));
  EXPECT_THAT(paceSharedBytes(std::vector{partial, full}, 132), ElementsAre(kOverHalf, kOverHalf));
}

TEST(Pacing, AKernelWithMoreBlocksThanSmsMayDoubleUpAndTheNextMayNot) {
  const PacedLaunch twice = {70'000, 264, kLongBytes};
  const PacedLaunch once = {0, 132, kLongBytes};
  EXPECT_THAT(paceSharedBytes(std::vector{twice, once}, 132), ElementsAre(70'000, kOverHalf));
}

} // namespace
