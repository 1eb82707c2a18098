#include "text/tokenizer/EncodingCache.h"

#include "test/unit/TokenizerFiles.h"
#include "text/tokenizer/Tokenizer.h"

#include <gmock/gmock.h>

#include <random>

namespace mlac {
namespace {

/// Each stretch is a hundred of one letter, which is also its one id.
bool isKnown(const EncodingCache::Scope &scope, char letter) {
  bool wasEncoded = false;
  std::vector<int32_t> ids = {1};
  scope.recall(std::string(100, letter), {}, ids, [&] {
    wasEncoded = true;
    ids.push_back(letter);
  });
  EXPECT_THAT(ids, testing::ElementsAre(1, letter));
  return !wasEncoded;
}

TEST(EncodingCache, OnlyTheSameScopeFindsAStretch) {
  EncodingCache cache;
  for (const char *name : {"", "a", "b"}) {
    EXPECT_FALSE(isKnown({&cache, name}, 'a'));
    EXPECT_TRUE(isKnown({&cache, name}, 'a'));
    EXPECT_FALSE(isKnown({nullptr, name}, 'a'));
  }
}

TEST(EncodingCache, ForgetsTheLongestUnusedWhenFull) {
  EncodingCache cache(1000); // three entries
  for (const char letter : {'a', 'b', 'c', 'a', 'd'})
    isKnown({&cache}, letter);
  for (const char letter : {'a', 'c', 'd'})
    EXPECT_TRUE(isKnown({&cache}, letter));
  EXPECT_FALSE(isKnown({&cache}, 'b'));
}

TEST(EncodingCache, ChangesNoTokenWhateverIsGuarded) {
  const Json added = {addedToken("<raw>", {{"special", true}}), addedToken("<normal>")};
  const std::string stretch = "ab cab e\u0301 " + std::string(30, 'x') + " ab";
  const std::string text = stretch + "<raw>" + stretch + "<normal>" + stretch + "<raw>ab";
  for (const Json &normalizer : {Json(), Json({{"type", "NFC"}})}) {
    const Json changes = {{"added_tokens", added}, {"normalizer", normalizer}, {"pre_tokenizer", splitting(" ")}};
    const Tokenizer tokenizer(tokenizerFile({"a b", "c ab"}, changes).dump(), "tokenizer.json");
    std::vector<bool> markers(tokenizer.size());
    for (const char *marker : {"ab", "<raw>", "<normal>"})
      markers[tokenizer.idOf(marker).value_or(0)] = true;
    EncodingCache cache;
    std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a test must repeat
    for (int round = 0; round < 300; ++round) {
      const size_t begin = text.find_first_of("abx<", random() % (text.size() - 2));
      const size_t end = text.find_first_of("abx<", begin + 1 + random() % 60);
      const std::string_view guarded = std::string_view(text).substr(begin, end - begin);
      const MarkerGuard guard(markers, {&guarded, 1});
      ASSERT_EQ(tokenizer.encode(text, guard, {&cache}), tokenizer.encode(text, guard)) << guarded;
    }
  }
}

} // namespace
} // namespace mlac
