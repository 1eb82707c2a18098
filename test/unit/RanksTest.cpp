#include "runtime/devices/ranks/Collectives.h"
#include "runtime/engine/StepMessage.h"
#include "test/unit/Refuses.h"

#include <algorithm>

namespace mlac {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

/// Rank 1 of three. In each gather, rank 0 gives `a`s and rank 2 gives `c`s.
struct MiddleRank : Transport {
  void copyRows(Rows from, Rows to, int64_t bytes, int64_t count) override {
    for (int64_t row = 0; row < count; ++row)
      std::copy_n(from.start + row * from.stride, bytes, to.start + row * to.stride);
  }
  void allReduce(std::span<float> values) override { summed += values.size(); }
  void allGather(std::span<const std::byte> own, std::span<std::byte> parts) override {
    ASSERT_EQ(own.data(), parts.data() + parts.size() / 3);
    std::ranges::fill(parts.first(own.size()), std::byte{'a'});
    std::ranges::fill(parts.last(own.size()), std::byte{'c'});
    ++gathers;
  }

  std::string gather(std::string rows, const std::vector<int64_t> &parts, bool isAlone = false) {
    constexpr int64_t kRowBytes = 7;
    std::array<std::byte, 12> staging = {}; // two rows of three parts of two
    Collectives(*this, 1, isAlone, staging)
        .run({Collective::Kind::AllGather, kRowBytes, parts}, reinterpret_cast<std::byte *>(rows.data()),
             std::ssize(rows) / kRowBytes);
    return rows;
  }

  size_t summed = 0, gathers = 0;
};

TEST(Collectives, UnequalPartsLandInOrderOverSeveralTurns) {
  MiddleRank rank;
  EXPECT_EQ(rank.gather("12....|34....|56....|", {2, 2, 1}), "aa12c.|aa34c.|aa56c.|");
  EXPECT_EQ(rank.gathers, 2U);
  EXPECT_EQ(rank.gather("12....|", {2, 1, 2}), "aa1cc.|");
  EXPECT_EQ(rank.gather("12....|", {2, 2, 2}), "aa12cc|");
}

TEST(Collectives, ARankAloneReachesNoOther) {
  MiddleRank rank;
  EXPECT_EQ(rank.gather("12....|", {2, 2, 2}, /*isAlone=*/true), "121212|");
  std::array<std::byte, 24> rows = {};
  Collectives(rank, 1, /*isAlone=*/true, {}).run({Collective::Kind::AllReduce, 8, {}}, rows.data(), 3);
  EXPECT_EQ(rank.gathers + rank.summed, 0U);
  Collectives(rank, 1, /*isAlone=*/false, {}).run({Collective::Kind::AllReduce, 8, {}}, rows.data(), 3);
  EXPECT_EQ(rank.summed, 6U);
}

TEST(StepMessage, CarriesAllThatAStepDependsOn) {
  const Sequence first = {70, {PageTable{{4, 9}}, PageTable{{3}, 1}}};
  const Sequence second = {0, {PageTable{{2}}}};
  const std::vector<int> one = {11};
  const std::vector<int> three = {5, 6, 7};
  const std::vector<Append> appends = {{&first, one, Outputs::Last}, {&second, three, Outputs::None, {}, {2, 5}}};
  const std::vector<std::byte> message = encodeStep(appends, /*isProfiled=*/true, Entry::Draft);

  const DecodedStep step(message);
  EXPECT_EQ(step.entry(), Entry::Draft);
  EXPECT_TRUE(step.isProfiled());
  EXPECT_THAT(step.appends()[0], FieldsAre(testing::Pointee(FieldsAre(70, testing::_)), ElementsAre(11), Outputs::Last,
                                           testing::_, FieldsAre(0, 0)));
  EXPECT_THAT(step.appends()[1], FieldsAre(testing::Pointee(FieldsAre(0, testing::_)), ElementsAre(5, 6, 7),
                                           Outputs::None, testing::_, FieldsAre(2, 5)));
  EXPECT_THAT(step.appends()[0].sequence->tables[0], FieldsAre(ElementsAre(4, 9), 0));
  EXPECT_THAT(step.appends()[0].sequence->tables[1], FieldsAre(ElementsAre(3), 1));
  EXPECT_THAT(step.appends()[1].sequence->tables[0], FieldsAre(ElementsAre(2), 0));
  EXPECT_THAT([&] { return DecodedStep(std::span(message).first(message.size() - 1)).isProfiled(); },
              refuses("ends early"));
}

} // namespace
} // namespace mlac
