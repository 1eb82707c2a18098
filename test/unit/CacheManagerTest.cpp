#include "runtime/cache/CacheManager.h"

#include <gmock/gmock.h>

namespace mlac {
namespace {

using testing::FieldsAre;
using testing::SizeIs;

constexpr int kPage = kPageTokens;
constexpr std::array<CacheGroup, 2> kGroups = {{{}, {.window = kPage + 1}}};

/// Takes the sequence to `length` in steps of a page. It is published if there are `tokens`.
void advance(CacheManager &cache, Lease &lease, int length, std::span<const int> tokens = {}) {
  while (lease.sequence.length < length) {
    const int count = std::min(kPage, length - lease.sequence.length);
    cache.grow(lease, lease.sequence.length + count);
    cache.settle(lease, count);
    if (!tokens.empty())
      cache.publish(lease, tokens);
    cache.slide(lease);
  }
}

int hitIn(CacheManager &cache, std::span<const int> tokens) {
  Lease lease;
  cache.share(lease, tokens);
  const int length = lease.sequence.length;
  cache.release(lease);
  return length;
}

TEST(CacheManager, ShorteningKeepsThePageOfTheLastTokenAndNeverLengthens) {
  CacheManager cache(std::span(kGroups).first(1), {{3}});
  Lease lease;
  advance(cache, lease, 3 * kPage);
  cache.shorten(lease, kPage + 1);
  cache.shorten(lease, 1000);
  EXPECT_EQ(lease.sequence.length, kPage + 1);
  EXPECT_EQ(cache.freePages()[0], 1);
  cache.shorten(lease, kPage);
  EXPECT_EQ(cache.freePages()[0], 2);
}

TEST(CacheManager, NoPageServesTwoSequencesAlsoAfterItHasGrown) {
  CacheManager cache(std::span(kGroups).first(1), {{3}});
  Lease leaving, staying, arriving;
  advance(cache, leaving, kPage);
  advance(cache, staying, kPage);
  cache.release(leaving);
  EXPECT_THAT(cache.heldPages()[0], testing::ElementsAre(1));
  cache.resize({{4}}, std::array{&staying});
  advance(cache, arriving, 3 * kPage);
  std::vector<int> held = arriving.sequence.tables[0].pages;
  held.push_back(staying.sequence.tables[0][0]);
  EXPECT_THAT(held, testing::UnorderedElementsAre(0, 1, 2, 3));
}

TEST(CacheManager, ShrinkingMovesTheHeldPagesToTheStartInTheirOrder) {
  CacheManager cache(std::span(kGroups).first(1), {{9}});
  Lease leaving, first, second;
  advance(cache, leaving, 5 * kPage);
  advance(cache, first, kPage);
  advance(cache, second, kPage);
  advance(cache, first, 2 * kPage);
  cache.release(leaving);
  cache.resize({{4}}, std::array{&second, &first});
  EXPECT_THAT(first.sequence.tables[0].pages, testing::ElementsAre(0, 2));
  advance(cache, second, 2 * kPage);
  EXPECT_THAT(second.sequence.tables[0].pages, testing::ElementsAre(1, 3));
  cache.release(first);
  EXPECT_EQ(cache.freePages()[0], 2);
}

TEST(CacheManager, AWindowRewindsAsFarAsWasAskedAndOtherwiseStartsOver) {
  CacheManager cache(kGroups, {{10, 4}});
  Lease lease;
  lease.rewindTokens = 2 * kPage;
  advance(cache, lease, 10 * kPage);
  EXPECT_THAT(lease.sequence.tables[1], FieldsAre(SizeIs(3), 7));
  cache.shorten(lease, 8 * kPage);
  EXPECT_EQ(lease.sequence.length, 8 * kPage);
  cache.shorten(lease, 8 * kPage - 1);
  EXPECT_EQ(lease.sequence.length, 0);
  EXPECT_EQ(cache.usedPages().total(), 0);
}

TEST(CacheManager, AHitIsTheFurthestBoundaryAtWhichEveryGroupHasItsPages) {
  std::vector<int> tokens(6 * kPage);
  std::iota(tokens.begin(), tokens.end(), 0);
  for (const size_t firstGroup : {0, 1}) {
    CacheManager cache(std::span(kGroups).subspan(firstGroup), firstGroup == 0 ? PageCounts{{6, 3}} : PageCounts{{3}});
    Lease lease;
    advance(cache, lease, 6 * kPage, tokens);
    cache.release(lease);
    EXPECT_EQ(hitIn(cache, tokens), 6 * kPage);
    EXPECT_EQ(hitIn(cache, std::span(tokens).first(5 * kPage - 1)), 4 * kPage);
    EXPECT_EQ(hitIn(cache, std::span(tokens).first(4 * kPage - 1)), 0) << "the window's third page was evicted";
  }
}

TEST(CacheManager, AHitEndsWithAPageOfTheSparsestGroup) {
  const std::vector<int> tokens(7 * kPage, 1);
  const std::array<CacheGroup, 2> groups = {{{}, {.tokensPerRow = 4 * kPage}}};
  CacheManager cache(groups, {{7, 2}});
  Lease lease;
  advance(cache, lease, 7 * kPage, tokens);
  EXPECT_EQ(hitIn(cache, tokens), 4 * kPage);
}

} // namespace
} // namespace mlac
