#include "runtime/engine/StepBuilder.h"

#include <gmock/gmock.h>

namespace mlac {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

template <class T> std::vector<T> listOf(const T *first, int count) { return {first, first + count}; }

constexpr int kMaxDecodes = 256;

Sequence holding(int length, const std::vector<int> &pages) { return {length, {PageTable{pages}}}; }

/// Copies what the builder has written, as the engine does. So a step's pointers lead to nothing but that copy.
class StepBuilderTest : public testing::Test {
protected:
  Step build(const std::vector<Append> &appends, const Decoding &decoding = {kMaxDecodes}) {
    const Step step = builder.build(appends, decoding, groups);
    std::ranges::fill(device, -1);
    std::ranges::copy(builder.written(), device.begin());
    return step;
  }

  std::vector<int> host = std::vector<int>(StepBuilder::capacity(2 * kMaxDecodes, 3, 2 * kMaxDecodes));
  std::vector<int> device = host;
  std::vector<CacheGroup> groups = {CacheGroup()};
  StepBuilder builder = {host.data(), device.data()};
  const std::vector<int> one = {10}, two = {20, 21}, three = {30, 31, 32}, another = {40};
};

TEST_F(StepBuilderTest, SlotsFollowThePageTableAcrossAPageEdge) {
  const Sequence sequence = holding(kPageTokens - 1, {5, 2});
  const Step step = build({{&sequence, three}});
  EXPECT_THAT(listOf(step.positions, step.tokens), ElementsAre(kPageTokens - 1, kPageTokens, kPageTokens + 1));
  EXPECT_THAT(listOf(step.slots, step.tokens), ElementsAre(6 * kPageTokens - 1, 2 * kPageTokens, 2 * kPageTokens + 1));
  EXPECT_THAT(listOf(step.pages, 2), ElementsAre(5, 2));
  EXPECT_EQ(step.decodes, 0);
}

TEST_F(StepBuilderTest, DecodesComeFirstInARaggedBatch) {
  const Sequence fresh = holding(0, {7});
  const Sequence old = holding(kPageTokens, {3, 1});
  const Sequence resumed = holding(4, {0});
  const Sequence young = holding(9, {2});
  const Step step = build({{&fresh, three}, {&old, one}, {&resumed, two}, {&young, another}});
  EXPECT_EQ(step.decodes, 2);
  EXPECT_THAT(listOf(step.tokenIds, step.tokens), ElementsAre(10, 40, 30, 31, 32, 20, 21));
  EXPECT_THAT(listOf(step.positions, step.tokens), ElementsAre(kPageTokens, 9, 0, 1, 2, 4, 5));
  EXPECT_THAT(listOf(step.sequenceList, step.sequences),
              ElementsAre(FieldsAre(0, 1, kPageTokens + 1, 0), FieldsAre(1, 1, 10, 2), FieldsAre(2, 3, 3, 3),
                          FieldsAre(5, 2, 6, 4)));
  EXPECT_THAT(listOf(step.pages, 5), ElementsAre(3, 1, 2, 7, 0)) << "a loop over pieces needs the chunks' pages last";
}

TEST_F(StepBuilderTest, ShortChunksFollowTheSinglesWhileTheyAreDeepAndFit) {
  std::vector<Sequence> sequences = {holding(3, {0}), holding(6, {1}), holding(9, {2}), holding(4, {3}),
                                     holding(9, {4})};
  const std::vector<Append> appends = {
      {&sequences[0], two}, {&sequences[1], three}, {&sequences[2], three}, {&sequences[3], two}, {&sequences[4], one}};
  const Step step = build(appends, {.rows = 6, .chunkTokens = 3, .chunkDepth = 2});
  EXPECT_THAT((std::array{step.decodes, step.decodeRows, step.pieceStart, step.piecePages}), ElementsAre(1, 6, 3, 2));
  EXPECT_THAT(listOf(step.pages, 5), ElementsAre(4, 1, 3, 0, 2));
  EXPECT_EQ(build(appends, {.rows = 9, .chunkTokens = 2}).decodeRows, 5);
}

TEST_F(StepBuilderTest, EachGroupHasItsOwnSlotsAndSequences) {
  groups = {{.tokensPerRow = 4}, {.window = 10}};
  const Sequence deep = {4 * kPageTokens - 1, {PageTable{{4, 7, 3, 8, 9}}, PageTable{{5, 6}, 3}}};
  const Sequence fresh = {0, {PageTable{{1}}, PageTable{{2}}}};
  const Step step = build({{&deep, two}, {&fresh, one}});
  constexpr int kPageRows = kPageTokens / 4;
  EXPECT_THAT(listOf(step.slots, 6), ElementsAre(kPageRows, 9 * kPageRows - 1, 9 * kPageRows, 2 * kPageTokens,
                                                 6 * kPageTokens - 1, 6 * kPageTokens));
  EXPECT_THAT(listOf(step.pages, 9), ElementsAre(1, 4, 7, 3, 8, 9, 5, 6, 2));
  EXPECT_THAT(listOf(step.sequenceList, 4), ElementsAre(FieldsAre(0, 1, 1, 0), FieldsAre(1, 2, 257, 1),
                                                        FieldsAre(0, 1, 1, 8), FieldsAre(1, 2, 257, 3)));
  EXPECT_LE(std::ssize(builder.written()), StepBuilder::capacity(3, 2, 9));
}

TEST_F(StepBuilderTest, OutputsKeepTheOrderOfTheAppends) {
  std::vector<Sequence> sequences = {holding(0, {0}), holding(0, {1}), holding(0, {2}), holding(0, {3})};
  const Step step = build({{&sequences[0], three, Outputs::Last},
                           {&sequences[1], one, Outputs::None},
                           {&sequences[2], two, Outputs::All},
                           {&sequences[3], another, Outputs::Last}});
  std::vector<int> tokensWithLogits;
  for (const int row : listOf(step.outputRows, step.outputs))
    tokensWithLogits.push_back(step.tokenIds[row]);
  EXPECT_THAT(tokensWithLogits, ElementsAre(32, 20, 21, 40));
}

TEST_F(StepBuilderTest, DecodesBeyondTheLimitBecomeChunksOfOneToken) {
  std::vector<Sequence> sequences(kMaxDecodes + 3);
  std::vector<Append> appends;
  for (int i = 0; i < kMaxDecodes + 3; ++i) {
    sequences[i] = holding(0, {i});
    appends.push_back({&sequences[i], i == 0 ? two : one});
  }
  const Step step = build(appends);
  EXPECT_EQ(step.decodes, kMaxDecodes);
  EXPECT_THAT(listOf(step.sequenceList + kMaxDecodes - 1, 4),
              ElementsAre(FieldsAre(kMaxDecodes - 1, 1, 1, kMaxDecodes - 1), FieldsAre(kMaxDecodes, 2, 2, kMaxDecodes),
                          FieldsAre(kMaxDecodes + 2, 1, 1, kMaxDecodes + 1),
                          FieldsAre(kMaxDecodes + 3, 1, 1, kMaxDecodes + 2)));
  EXPECT_EQ(step.slots[step.tokens - 1], (kMaxDecodes + 2) * kPageTokens);
}

TEST_F(StepBuilderTest, CapacityCoversAStepOfDecodesAlone) {
  std::vector<Sequence> sequences = {holding(0, {0}), holding(kPageTokens, {1, 2})};
  build({{&sequences[0], one}, {&sequences[1], another}});
  EXPECT_LE(std::ssize(builder.written()), StepBuilder::capacity(2, 1, 3));
}

TEST_F(StepBuilderTest, AddressesStayAsSequencesGrowSoThatARecordedStepReplays) {
  const auto addressesAt = [&](int length) {
    std::vector<Sequence> sequences(2, holding(length, std::vector<int>(groups[0].pagesFor(length + 1))));
    const Step step = build({{&sequences[0], one}, {&sequences[1], another}});
    return std::tuple(step.tokenIds, step.positions, step.slots, step.outputRows, step.sequenceList, step.pages);
  };
  EXPECT_EQ(addressesAt(1), addressesAt(5 * kPageTokens));
}

} // namespace
} // namespace mlac
