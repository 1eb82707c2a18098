// The CUDA kernels' address arithmetic, at sizes that no emulated run could hold.
//
// The compiler is linked in too, and its specs have wider integers. So the kernels' must have another name here.
#define specs kernel_specs // NOLINT(readability-identifier-naming)
#include "linear/quantised.cuh"

#include <gmock/gmock.h>

namespace mlac {
namespace {

TEST(KernelOffsets, RowsPassTwoBillionElements) {
  using ExpertResults = Rows<BFloat16, 8 * 7168, 7168, 8, kNotCached>;
  EXPECT_EQ(ExpertResults::offset(56'000, 7), 3'211'314'176);
}

constexpr MatmulSpec kWideExperts = {.weights = {WeightKind::Marlin, 7168, 4096, Element::F32, 8, 128}};

TEST(KernelOffsets, MatricesPassFourGibibytes) {
  using Weights = MarlinWeights<kWideExperts>;
  const char start = 0;
  const auto address = [&](int matrix) { return reinterpret_cast<intptr_t>(Weights::locate(&start, matrix, 0).codes); };
  EXPECT_EQ(address(384) - address(0), int64_t{384} * 4096 * (7168 + 7168 / 128 * 4));
}

} // namespace
} // namespace mlac
