#include "runtime/artifact/Work.h"

#include <gmock/gmock.h>

using namespace mlac;

namespace {

/// One sequence decodes its 10th token. Another adds 100 tokens to 50, in the pages 1 to 3 of the step's list.
constexpr std::array<StepSequence, 2> kSequences = {{{0, 1, 10, 0}, {1, 100, 150, 1}}};

Cost costOf(WorkRows rows, int pieceStart = 1, int piecePages = 3, int decodeRows = 1) {
  Step step = {};
  step.tokens = 101;
  step.decodes = 1;
  step.decodeRows = decodeRows;
  step.pieceStart = pieceStart;
  step.piecePages = piecePages;
  return Work{"", rows, 0, 0, 1, 1}.costIn(step, kSequences);
}

TEST(Work, CountsKeysAndCausalPairs) {
  constexpr double kPromptPairs = (51 + 150) * 100 / 2.0;
  EXPECT_THAT(costOf(WorkRows::Decodes), testing::FieldsAre(10, 10));
  EXPECT_THAT(costOf(WorkRows::Prompts), testing::FieldsAre(150, kPromptPairs));
  EXPECT_THAT(costOf(WorkRows::Tokens), testing::FieldsAre(160, 10 + kPromptPairs));
}

TEST(Work, CountsOnlyTheKeysInAWindow) {
  Step step = {};
  step.tokens = 101;
  // The prompt's tokens see 51 to 60 keys, and then 60 each.
  EXPECT_THAT((Work{"", WorkRows::Tokens, 0, 0, 1, 1, 60}.costIn(step, kSequences)),
              testing::FieldsAre(10 + 150, 10 + 555 + 90 * 60));
  EXPECT_THAT((Work{"", WorkRows::Tokens, 0, 0, 1, 1, 4}.costIn(step, kSequences)),
              testing::FieldsAre(4 + 103, 4 + 400));
}

TEST(Work, CountsAShortChunkAmongTheDecodes) {
  const auto bytesOf = [](WorkRows rows) { return costOf(rows, 4, 0, /*decodeRows=*/101).bytes; };
  EXPECT_EQ(bytesOf(WorkRows::Singles), 10);
  EXPECT_EQ(bytesOf(WorkRows::ShortChunks), 150);
  EXPECT_EQ(bytesOf(WorkRows::Decodes), 160);
  EXPECT_EQ(bytesOf(WorkRows::Prompts), 0);
}

TEST(Work, PiecesAddUpToTheWhole) {
  Cost sum = costOf(WorkRows::Prompts, 1, 2);
  EXPECT_THAT(costOf(WorkRows::Prompts, 3, 1), testing::FieldsAre(22, 22 * 23 / 2));
  sum += costOf(WorkRows::Prompts, 3, 1);
  EXPECT_THAT(sum, testing::FieldsAre(150, costOf(WorkRows::Prompts).operations));
}

} // namespace
