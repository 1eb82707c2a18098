#include "text/chat/TextStream.h"

#include "test/unit/Refuses.h"
#include "text/tokenizer/Utf8.h"

namespace mlac {
namespace {

using testing::ElementsAre;

/// What each token releases, and then what the end does.
std::vector<std::string> chunksOf(TextStream stream, const std::vector<std::string> &tokens) {
  std::vector<std::string> chunks;
  chunks.reserve(tokens.size() + 1);
  for (const std::string &token : tokens)
    chunks.push_back(stream.push(token));
  chunks.push_back(stream.finish());
  return chunks;
}

TextStream stoppingAt(const std::vector<std::string> &stops) { return TextStream(stops); }

TEST(Utf8, OverlongFormsSurrogatesAndValuesPastTheLastAreInvalid) {
  EXPECT_EQ(findInvalidUtf8("a\u0080\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"), std::nullopt);
  for (const std::string bad : {"\x80", "\xc1\xbf", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf0\x8f\xbf\xbf",
                                "\xf4\x90\x80\x80", "\xf5\x80\x80\x80", "\xe2\x82"})
    EXPECT_EQ(findInvalidUtf8("é" + bad), 2U) << testing::PrintToString(bad);
}

TEST(Utf8, EachBrokenStartBecomesOneReplacement) {
  EXPECT_EQ(repairUtf8("x\xf0\x9f\x99y\xe2\x82\xc3z\x80\x80"), "x\ufffdy\ufffd\ufffdz\ufffd\ufffd");
  EXPECT_EQ(repairUtf8("\xed\xa0\x80"), "\ufffd\ufffd\ufffd");
}

TEST(TextStream, AnEmojiWaitsUntilItIsWhole) {
  EXPECT_THAT(chunksOf(TextStream(), {"a\xf0", "\x9f\x99", "\x82!"}), ElementsAre("a", "", "🙂!", ""));
}

TEST(TextStream, ABrokenCharacterBecomesAReplacement) {
  EXPECT_THAT(chunksOf(TextStream(), {"\xf0\x9f", "x", "\xff", "y\xe2\x82"}),
              ElementsAre("", "\ufffdx", "\ufffd", "y", "\ufffd"));
}

TEST(TextStream, NoPartOfAStopStringIsSent) {
  EXPECT_THAT(chunksOf(stoppingAt({"END"}), {"the E", "ND.", "more"}), ElementsAre("the ", "", "", ""));
}

TEST(TextStream, HeldTextIsReleasedWhenTheMatchFails) {
  EXPECT_THAT(chunksOf(stoppingAt({"END"}), {"E", "N", "TE", "N"}), ElementsAre("", "", "ENT", "", "EN"));
}

TEST(TextStream, AStopStringMayStartInsideAFailedMatch) {
  EXPECT_THAT(chunksOf(stoppingAt({"aab"}), {"a", "a", "a", "b", "c"}), ElementsAre("", "", "a", "", "", ""));
}

TEST(TextStream, TheFirstStopToEndWinsAndThenTheLongest) {
  TextStream stream = stoppingAt({"abcd", "c", "bc", ""});
  EXPECT_EQ(stream.push("x"), "x");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.push("abcd"), "a");
  EXPECT_EQ(stream.stop(), 2U);
}

TEST(TextStream, AHiddenTokenStopsOnlyAsAWholeStopString) {
  TextStream stream = stoppingAt({"END", "<turn>", ""});
  EXPECT_EQ(stream.push("aE"), "a");
  EXPECT_EQ(stream.pushHidden("<END>") + stream.pushHidden(""), "");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.pushHidden("<turn>"), "E");
  EXPECT_EQ(stream.stop(), 1U);
}

TEST(TextStream, CopiesFollowTheirOwnTexts) {
  TextStream first = stoppingAt({"END"});
  TextStream second = first;
  EXPECT_EQ(first.push("EN"), "");
  EXPECT_EQ(second.push("D"), "D");
  EXPECT_EQ(first.push("D"), "");
  EXPECT_TRUE(first.stopped());
  EXPECT_FALSE(second.stopped());
}

TEST(TextStream, TakesManyStopStringsUpToItsLimits) {
  std::vector<std::string> stops(TextStream::kMaxStops);
  for (size_t i = 0; i < stops.size(); ++i)
    stops[i] = concat('<', i, '>');
  EXPECT_THAT(chunksOf(stoppingAt(stops), {"<256> <25", "5>"}), ElementsAre("<256> ", "", ""));
  stops.emplace_back("more");
  EXPECT_THAT([&] { stoppingAt(stops); }, refuses("257 stop strings, and the limit is 256"));
  EXPECT_THAT([] { stoppingAt({"a", std::string(4097, 'b')}); }, refuses("stop string 2 has 4097 bytes"));
  EXPECT_THAT([] { stoppingAt({"\xf0\x9f"}); }, refuses("stop string 1 is not valid UTF-8"));
}

} // namespace
} // namespace mlac
