#include "runtime/cache/PagePool.h"

#include "abi/Step.h"

#include <gmock/gmock.h>

namespace mlac {
namespace {

TEST(PagePool, APartialPageCountsAsOne) {
  EXPECT_EQ(PagePool::pagesFor(0), 0);
  EXPECT_EQ(PagePool::pagesFor(1), 1);
  EXPECT_EQ(PagePool::pagesFor(kPageTokens), 1);
  EXPECT_EQ(PagePool::pagesFor(kPageTokens + 1), 2);
}

TEST(PagePool, GrowingTakesOnlyTheMissingPages) {
  PagePool pool(4);
  Sequence sequence;
  pool.grow(sequence, 1);
  const int firstPage = sequence.pages.at(0);
  pool.grow(sequence, kPageTokens);
  EXPECT_EQ(pool.freePages(), 3);
  pool.grow(sequence, kPageTokens + 1);
  EXPECT_EQ(pool.freePages(), 2);
  EXPECT_THAT(sequence.pages, testing::ElementsAre(firstPage, testing::Ne(firstPage)));
}

TEST(PagePool, TruncatingKeepsThePageOfTheLastToken) {
  PagePool pool(3);
  Sequence sequence = {3 * kPageTokens, {}};
  pool.grow(sequence, sequence.length);
  pool.truncate(sequence, kPageTokens + 1);
  EXPECT_EQ(sequence.length, kPageTokens + 1);
  EXPECT_EQ(pool.freePages(), 1);
  pool.truncate(sequence, kPageTokens);
  EXPECT_EQ(pool.freePages(), 2);
}

TEST(PagePool, TruncatingNeverLengthens) {
  PagePool pool(1);
  Sequence sequence = {5, {}};
  pool.grow(sequence, sequence.length);
  pool.truncate(sequence, 1000);
  EXPECT_EQ(sequence.length, 5);
  EXPECT_EQ(sequence.pages.size(), 1U);
}

TEST(PagePool, FreedPagesServeAnotherSequenceAndNoPageServesTwo) {
  PagePool pool(4);
  Sequence leaving = {2 * kPageTokens, {}};
  Sequence staying;
  Sequence arriving;
  pool.grow(leaving, kPageTokens);
  pool.grow(staying, kPageTokens);
  pool.grow(leaving, 2 * kPageTokens);
  pool.truncate(leaving, 0);
  pool.grow(arriving, 3 * kPageTokens);
  EXPECT_THAT(leaving.pages, testing::IsEmpty());
  std::vector<int> held = arriving.pages;
  held.push_back(staying.pages.at(0));
  EXPECT_THAT(held, testing::UnorderedElementsAre(0, 1, 2, 3));
}

} // namespace
} // namespace mlac
