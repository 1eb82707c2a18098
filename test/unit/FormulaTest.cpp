#include "runtime/artifact/Formula.h"

#include "abi/Step.h"
#include "test/unit/Refuses.h"

namespace mlac {
namespace {

int64_t valueOf(const std::string &postfix) {
  Step step = {};
  step.tokens = 65;
  step.sequences = 7;
  step.decodes = 5;
  step.outputs = 3;
  step.processors = 132;
  return Formula(postfix).evaluate(step);
}

/// The sum of `count` ones, all of which are on the stack before the first addition.
std::string deepSum(int count) {
  std::string text = "1";
  for (int i = 1; i < count; ++i)
    text = concat("1 ", text, " +");
  return text;
}

TEST(Formula, EachNameReadsItsSize) {
  EXPECT_EQ(valueOf("tokens"), 65);
  EXPECT_EQ(valueOf("sequences"), 7);
  EXPECT_EQ(valueOf("decodes"), 5);
  EXPECT_EQ(valueOf("outputs"), 3);
  EXPECT_EQ(valueOf("processors"), 132);
}

TEST(Formula, OperatorsTakeTheTopTwoInOrder) {
  EXPECT_EQ(valueOf("tokens 64 ceildiv 12 *"), 24);
  EXPECT_EQ(valueOf("tokens 13 ceildiv"), 5);
  EXPECT_EQ(valueOf("tokens 64 floordiv"), 1);
  EXPECT_EQ(valueOf("tokens sequences mod"), 2);
  EXPECT_EQ(valueOf("tokens decodes -1 * +"), 60);
  EXPECT_EQ(valueOf("processors tokens min 100 min"), 65);
}

TEST(Formula, NegativeNumbersDivideAsInAffineExpressions) {
  EXPECT_EQ(valueOf("-7 2 floordiv"), -4);
  EXPECT_EQ(valueOf("-7 2 ceildiv"), -3);
  EXPECT_EQ(valueOf("-7 2 mod"), 1);
}

TEST(Formula, UnbalancedTextIsRefused) {
  for (const char *text : {"", "+", "1 +", "1 2", "1 + 2", "1 2 + + 3"})
    EXPECT_THAT([&] { return Formula(text); }, refuses("is malformed")) << text;
}

TEST(Formula, UnknownWordsAreRefused) {
  for (const char *word : {"token", "12x", "1.5", "-", "9223372036854775808"})
    EXPECT_THAT([&] { return Formula(word); }, refuses(concat("unknown word '", word, "'")));
}

TEST(Formula, TheStackIsBounded) {
  EXPECT_EQ(valueOf(deepSum(32)), 32);
  EXPECT_THAT([] { valueOf(deepSum(33)); }, refuses("is malformed"));
}

TEST(Formula, ImpossibleArithmeticIsRefused) {
  EXPECT_THAT([] { valueOf("tokens 0 floordiv"); }, refuses("divides by 0"));
  EXPECT_THAT([] { valueOf("-9223372036854775808 -1 mod"); }, refuses("divides by -1"));
  EXPECT_THAT([] { valueOf("9223372036854775807 1 +"); }, refuses("overflows"));
  EXPECT_THAT([] { valueOf("4294967296 4294967296 *"); }, refuses("overflows"));
}

} // namespace
} // namespace mlac
