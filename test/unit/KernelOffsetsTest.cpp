// The CUDA kernels' address arithmetic, at sizes that no emulated run could hold.
#include "quantised.cuh"

#include <gmock/gmock.h>

namespace mlac {
namespace {

TEST(KernelOffsets, RowsPassTwoBillionElements) {
  using ExpertResults = Rows<BFloat16, 8 * 7168, 7168, 8, false>;
  EXPECT_EQ(ExpertResults::offset(56'000, 7), 3'211'314'176);
}

struct WideExperts {
  [[maybe_unused]] static constexpr int kDepth = 7168, kChannels = 4096, kGroup = 128, kChunkGroups = 1, kBits = 8;
  using Element = float;
};

TEST(KernelOffsets, MatricesPassFourGibibytes) {
  using Weights = MarlinWeights<WideExperts>;
  const char start = 0;
  const auto address = [&](int matrix) { return reinterpret_cast<intptr_t>(Weights::locate(&start, matrix, 0).codes); };
  EXPECT_EQ(address(384) - address(0), int64_t{384} * 4096 * (7168 + 7168 / 128 * 4));
}

} // namespace
} // namespace mlac
