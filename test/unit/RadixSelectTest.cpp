// Lists as long as a real context's would take the end-to-end tests too long to make.
#define specs kernel_specs // NOLINT(readability-identifier-naming)
#include "sparse/radix_select.cuh"
#undef specs

#include <gmock/gmock.h>

#include <numeric>
#include <random>

namespace mlac {
namespace {

constexpr int kWarps = 4, kKept = 100;

std::vector<int> selected(std::vector<unsigned> scores) {
  using Select = RadixSelect<kWarps>;
  std::vector<int> slots(scores.size()), chosen(kKept, -1);
  std::iota(slots.begin(), slots.end(), 0);
  emulator::launch(1, kWarps * emulator::kLanes, sizeof(Select::Shared), [&] {
    Select select(scores.data(), slots.data(), static_cast<int>(scores.size()), ptx::threadIndex() / emulator::kLanes,
                  ptx::threadIndex() % emulator::kLanes, *static_cast<Select::Shared *>(ptx::sharedMemory()));
    select.dropHopeless(kKept);
    select.keepBest(kKept, [&](int index, unsigned, int slot) { chosen.at(index) = slot; });
  });
  return chosen;
}

std::vector<int> sorted(const std::vector<unsigned> &scores) {
  std::vector<int> best(scores.size());
  std::iota(best.begin(), best.end(), 0);
  std::ranges::sort(best, {}, [&](int index) { return std::pair(-int64_t{scores[index]}, index); });
  best.resize(kKept);
  std::ranges::sort(best);
  return best;
}

TEST(RadixSelect, DropsNothingThatASortWouldKeep) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a test must repeat
  const std::function<unsigned(unsigned)> patterns[] = {
      [&](unsigned) { return random() | 1U; }, [&](unsigned) { return 1 + random() % 3; },
      [](unsigned index) { return 1 + index; },
      [](unsigned index) { return index % 128 == 5 ? 9 + index : 7; }, // all of the best in one lane
      [&](unsigned index) { return index < 152 ? 1 + random() % 999 : 0; }};
  for (const unsigned length : {156U, 5004U})
    for (const auto &pattern : patterns) {
      std::vector<unsigned> scores(length);
      std::ranges::generate(scores, [&, index = 0U]() mutable { return pattern(index++); });
      EXPECT_EQ(selected(scores), sorted(scores)) << "pattern " << &pattern - patterns << ", length " << length;
    }
}

} // namespace
} // namespace mlac
