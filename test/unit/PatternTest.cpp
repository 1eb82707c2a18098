#include "text/tokenizer/Pattern.h"

#include "test/unit/Refuses.h"

namespace mlac {
namespace {

/// Empty where there is no match.
std::string_view firstMatch(std::string_view expression, std::string_view text) {
  const Pattern pattern = Pattern::regex(expression);
  const std::optional<Pattern::Match> match = Pattern::Search(pattern).find(text, 0);
  return match ? text.substr(match->begin, match->end - match->begin) : "";
}

auto compiling(const std::string &expression) {
  return [=] { return Pattern::regex(expression); };
}

TEST(Pattern, MatchesTheStartOrAllOfAText) {
  EXPECT_TRUE(Pattern::regex(R"(.*mlp\.gate)").matchesStartOf("layers.1.mlp.gate_proj"));
  EXPECT_FALSE(Pattern::regex(R"(.*mlp\.gate$)").matchesStartOf("layers.1.mlp.gate_proj"));
  EXPECT_FALSE(Pattern::regex("mlp").matchesStartOf("layers.1.mlp"));
  EXPECT_TRUE(Pattern::regex(R"(a*\z)").matchesStartOf({}));
  EXPECT_THAT([] { return Pattern::regex(".").matchesStartOf("\xf0"); }, refuses("not valid UTF-8"));
}

TEST(Pattern, ALiteralHasNoSyntax) {
  EXPECT_TRUE(Pattern::literal(R"(a.\E(*)").matchesStartOf(R"(a.\E(*)"));
  EXPECT_FALSE(Pattern::literal("a.").matchesStartOf("ab"));
}

TEST(Pattern, SyntaxMeansWhatItDoesToOniguruma) {
  EXPECT_EQ(firstMatch(R"(\d{1,2}+)", "12345"), "12345");
  EXPECT_EQ(firstMatch("ba{,2}", "baaa"), "baa");
  EXPECT_EQ(firstMatch("a{x}", "a{x}"), "a{x}");
  EXPECT_EQ(firstMatch("[a-z&&[^aeiou]]+", "eight"), "ght");
  EXPECT_EQ(firstMatch(R"([^\S\n]+)", "a\n \t\n"), " \t");
  EXPECT_EQ(firstMatch("a(?i)b|c", "C aC"), "aC");
  EXPECT_EQ(firstMatch("^b$", "a\rb\nb\nc"), "b");
  EXPECT_EQ(firstMatch(R"(\u00e9\x{1f642}\x41\v)", "é🙂A\v"), "é🙂A\v");
}

TEST(Pattern, ClassesHoldWhatTheyDoForOniguruma) {
  EXPECT_EQ(firstMatch(R"(\s+)", "\u180e\u200b\u0085\u3000"), "\u0085\u3000");
  EXPECT_EQ(firstMatch(R"(\p{Han}+)", "。春眠、"), "春眠");
  EXPECT_EQ(firstMatch(R"(\p{S})", "a\U0001fa77"), "\U0001fa77"); // the pink heart of Unicode 15
  EXPECT_EQ(firstMatch(R"(\w+)", "-e\u0301_1-"), "e\u0301_1");
  EXPECT_EQ(firstMatch(R"(\w+)", "x²"), "x²");
  EXPECT_EQ(firstMatch(R"([\w]+)", "x²"), "x");
}

TEST(Pattern, ARunIsSkippedOnlyWhereNothingInItCanMatch) {
  EXPECT_EQ(firstMatch(R"(\s+$)", "a  1\t\t"), "\t\t");
  EXPECT_EQ(firstMatch("a+c|ab", "aaab"), "ab");
  EXPECT_EQ(firstMatch("a+b", "aac aaab"), "aaab");
}

TEST(Pattern, ARepeatedGroupMayGoRoundManyTimes) {
  const std::string text(1 << 18, 'a');
  EXPECT_EQ(firstMatch("(?:a|bc)+", text).size(), text.size());
}

TEST(Pattern, EndlessBacktrackingIsStopped) {
  EXPECT_THAT([] { firstMatch("(a|aa)+$", std::string(100, 'a') + "!"); }, refuses("backtracks too much"));
}

TEST(Pattern, WhatDoesNotCarryOverIsRefusedByName) {
  EXPECT_THAT(compiling(R"((a)\1)"), refuses(R"(\1 is not supported)"));
  EXPECT_THAT(compiling(R"(\h)"), refuses(R"(\h is not supported)"));
  EXPECT_THAT(compiling("(?m:.)"), refuses("(?m is not supported"));
  EXPECT_THAT(compiling("(*ACCEPT)"), refuses("(*A is not supported"));
  EXPECT_THAT(compiling("[[:alpha:]]"), refuses("POSIX class"));
  EXPECT_THAT(compiling(R"(\p{Klingon})"), refuses("unknown property"));
}

TEST(Pattern, AMalformedOrHugeOneIsRefused) {
  EXPECT_THAT(compiling("(a"), refuses("a ) is missing"));
  EXPECT_THAT(compiling("a)"), refuses("a ) closes no group"));
  EXPECT_THAT(compiling("[a"), refuses("ends too early"));
  EXPECT_THAT(compiling("+"), refuses("nothing to repeat"));
  EXPECT_THAT(compiling("\xc3"), refuses("not valid UTF-8"));
  EXPECT_THAT(compiling(std::string(33, '(') + std::string(33, ')')), refuses("limit of 32 levels"));
  EXPECT_THAT(compiling(std::string(16385, 'a')), refuses("the limit is 16384"));
}

} // namespace
} // namespace mlac
