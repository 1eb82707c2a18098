#include "text/tokenizer/Tokenizer.h"

#include "test/unit/Refuses.h"
#include "test/unit/TokenizerFiles.h"
#include "text/tokenizer/PreTokenizer.h"

#include <random>

namespace mlac {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Ids = std::vector<int32_t>;
using Texts = std::vector<std::string>;

Tokenizer load(const Json &file) { return {file.dump(), "tokenizer.json"}; }

Tokenizer loadWith(const char *changes) { return load(tokenizerFile({}, Json::parse(changes))); }

auto loading(const char *changes) {
  return [=] { return loadWith(changes); };
}

Texts tokensOf(const Tokenizer &tokenizer, std::string_view text) {
  Texts tokens;
  for (const int32_t id : tokenizer.encode(text))
    tokens.emplace_back(tokenizer.bytesOf(id));
  return tokens;
}

Texts piecesOf(const Json &preTokenizer, std::string_view text) {
  std::string storage;
  const std::vector<std::string_view> pieces = PreTokenizer(Setting(preTokenizer)).split(text, storage);
  return {pieces.begin(), pieces.end()};
}

Texts mergeSlowly(const Texts &merges, const std::string &text) {
  Texts tokens;
  for (const char letter : text)
    tokens.emplace_back(1, letter);
  for (size_t rank = 0; rank < merges.size();) {
    const auto left =
        std::ranges::adjacent_find(tokens, [&](auto &a, auto &b) { return concat(a, ' ', b) == merges[rank]; });
    rank = left == tokens.end() ? rank + 1 : 0;
    if (left != tokens.end()) {
      *left += left[1];
      tokens.erase(left + 1);
    }
  }
  return tokens;
}

TEST(Tokenizer, TheEarliestMergeGoesFirstAndTheLeftmostOfEqualOnes) {
  const Tokenizer tokenizer = load(tokenizerFile({"b c", "a b", "a a"}));
  EXPECT_THAT(tokenizer.encode("abc"), ElementsAre('a', 256));
  EXPECT_THAT(tokenizer.encode("aaa"), ElementsAre(258, 'a'));
  EXPECT_THAT(tokenizer.encode(""), IsEmpty());
}

TEST(Tokenizer, RandomMergesInAnyOrderGiveWhatTheDefinitionDoes) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 40; ++round) {
    Texts tokens = {"a", "b", "c"}, merges;
    while (merges.size() < 20) {
      const std::string left = tokens[random() % tokens.size()], right = tokens[random() % tokens.size() / 2];
      if (const std::string merge = concat(left, ' ', right); std::ranges::count(merges, merge) == 0) {
        merges.push_back(merge);
        tokens.push_back(left + right);
      }
    }
    Json file = tokenizerFile(merges);
    std::ranges::shuffle(merges, random);
    file["model"]["merges"] = merges;
    std::string text;
    while (text.size() < 40)
      text += tokens[random() % tokens.size()];
    EXPECT_EQ(tokensOf(load(file), text), mergeSlowly(merges, text)) << file["model"]["merges"];
  }
}

TEST(Tokenizer, MergesMayBePairsOrBeIgnoredForAWholePiece) {
  Json file = tokenizerFile({"a b", "b c", "a bc"});
  file["model"]["merges"] = Json::parse(R"([["a", "b"], ["b", "c"], ["a", "bc"]])");
  EXPECT_THAT(tokensOf(load(file), "abc"), ElementsAre("ab", "c"));
  file["model"]["ignore_merges"] = true;
  EXPECT_THAT(tokensOf(load(file), "abc"), ElementsAre("abc"));
}

TEST(Tokenizer, AByteWithoutATokenIsDroppedOrUnknown) {
  EXPECT_THAT(loadWith(R"({"model": {"vocab": {"x": null}}})").encode("axxb"), ElementsAre('a', 'b'));
  EXPECT_THAT(loadWith(R"({"model": {"vocab": {"x": null}, "unk_token": "?"}})").encode("xx"), ElementsAre('?', '?'));
  EXPECT_THAT(loadWith(R"({"model": {"vocab": {"x": null}, "unk_token": "?", "fuse_unk": true}})").encode("xxax"),
              ElementsAre('?', 'a', '?'));
}

TEST(Tokenizer, ASpaceIsKeptAndNoneIsAdded) {
  const Tokenizer tokenizer = load(tokenizerFile({"Ġ b"}));
  EXPECT_THAT(tokenizer.encode("a b"), ElementsAre('a', 256));
  EXPECT_EQ(tokenizer.decode(Ids{256, 'a', 256}), " ba b");
  EXPECT_EQ(tokenizer.spellingOf(256), "Ġb");
  EXPECT_EQ(tokenizer.idOf("Ġb"), 256);
}

TEST(Tokenizer, EveryAddedTokenIsOneIdAndOnlySpecialOnesAreSkipped) {
  const Tokenizer tokenizer = loadWith(R"({"added_tokens": [{"id": 256, "content": "<s>", "special": true},
      {"id": 257, "content": "<｜fim▁hole｜>", "special": false, "normalized": true}]})");
  EXPECT_THAT(tokenizer.encode("<s>a<｜fim▁hole｜><"), ElementsAre(256, 'a', 257, '<'));
  EXPECT_EQ(tokenizer.decode(Ids{256, 'a', 257}), "<s>a<｜fim▁hole｜>");
  EXPECT_EQ(tokenizer.decode(Ids{256, 'a', 257}, Tokenizer::Specials::Skip), "a<｜fim▁hole｜>");
}

TEST(Tokenizer, TheLeftmostAddedTokenWinsAndThenTheLongest) {
  const Tokenizer tokenizer =
      loadWith(R"({"added_tokens": [{"content": "ab"}, {"content": "abcd"}, {"content": "bcdef"}]})");
  EXPECT_THAT(tokensOf(tokenizer, "abcdef abc"), ElementsAre("abcd", "e", "f", " ", "ab", "c"));
}

TEST(Tokenizer, AnAddedTokenMayTakeSpaceOrNeedToStandAlone) {
  const Tokenizer tokenizer = loadWith(R"({"added_tokens": [{"content": "<l>", "lstrip": true},
      {"content": "<r>", "rstrip": true}, {"content": "no", "single_word": true}]})");
  EXPECT_THAT(tokensOf(tokenizer, "a \n<l> <r>\u3000 b"), ElementsAre("a", "<l>", " ", "<r>", "b"));
  EXPECT_THAT(tokensOf(tokenizer, "no,not"), ElementsAre("no", ",", "n", "o", "t"));
}

TEST(Tokenizer, NfcComposesAndOrdersMarks) {
  const Tokenizer tokenizer = loadWith(R"({"normalizer": {"type": "NFC"}})");
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("e\u0301 \u212b q\u0307\u0323 \u1100\u1161\u11a8 \uac00\u11a7 \ufb01")),
            "\u00e9 \u00c5 q\u0323\u0307 \uac01 \uac00\u11a7 \ufb01");
}

TEST(Tokenizer, ThePostProcessorsIdsAreReportedAndNotAdded) {
  const Tokenizer tokenizer = loadWith(R"({"post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"},
      {"type": "TemplateProcessing", "special_tokens": {"bos": {"ids": [1]}, "eos": {"ids": [2, 3]}},
       "single": [{"SpecialToken": {"id": "bos"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "eos"}}]}]}})");
  EXPECT_THAT(tokenizer.prefix(), ElementsAre(1));
  EXPECT_THAT(tokenizer.suffix(), ElementsAre(2, 3));
  EXPECT_THAT(tokenizer.encode("a"), ElementsAre('a'));
}

TEST(Tokenizer, DecodingPassesOverIdsWithoutATokenAndMendsBrokenBytes) {
  EXPECT_EQ(load(tokenizerFile()).decode(Ids{-1, 0xc3, 102399, 0xa9, 0xf0, 0x9f}), "é\ufffd");
}

TEST(Tokenizer, ALongRunOfOneCharacterIsEncoded) {
  constexpr size_t kCopies = 131072;
  for (const std::string_view pattern : {kLlama3Pattern, kKimiPattern}) {
    const Tokenizer tokenizer = load(tokenizerFile({"a a", "Ġ Ġ", ". ."}, {{"pre_tokenizer", splitting(pattern)}}));
    int32_t pair = 256;
    for (const char character : {'a', ' ', '.'})
      EXPECT_EQ(tokenizer.encode(std::string(kCopies, character)), Ids(kCopies / 2, pair++));
  }
}

TEST(Tokenizer, TextThatIsNotUtf8IsRefused) {
  EXPECT_THAT([] { load(tokenizerFile()).encode("caf\xe9 "); }, refuses("not valid UTF-8 at byte 3"));
}

TEST(Tokenizer, AnUnsupportedFeatureIsRefusedByName) {
  for (const auto &[changes, cause] : std::initializer_list<std::pair<const char *, const char *>>{
           {R"({"model": {"type": "Unigram"}})", R"(tokenizer.json: model.type is "Unigram", which is not supported)"},
           {R"({"model": {"byte_fallback": true}})", "model.byte_fallback is true, which is not supported"},
           {R"({"model": {"dropout": 0.1}})", "model.dropout is 0.1"},
           {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
           {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]}})",
            R"(normalizer.normalizers[1].type is "Lowercase")"},
           {R"({"pre_tokenizer": {"type": "Metaspace"}})", R"(pre_tokenizer.type is "Metaspace")"},
           {R"({"pre_tokenizer": null})", "pre_tokenizer has no ByteLevel step"},
           {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "\\G"}}})",
            R"(pre_tokenizer.pattern.Regex: \G is not supported)"},
           {R"({"post_processor": {"type": "BertProcessing"}})", R"(post_processor.type is "BertProcessing")"},
           {R"({"decoder": {"type": "WordPiece"}})", R"(decoder.type is "WordPiece")"}})
    EXPECT_THAT(loading(changes), refuses(cause));
}

TEST(Tokenizer, ADamagedFileIsRefusedWithThePlace) {
  for (const auto &[changes, cause] : std::initializer_list<std::pair<const char *, const char *>>{
           {R"({"model": null})", "model is missing, but must be an object"},
           {R"({"model": {"vocab": {"a": -1}}})", R"(model.vocab gives "a" the id -1)"},
           {R"({"model": {"vocab": {"a": 4000000000}}})", "ids go from 0 to 1048575"},
           {R"({"model": {"vocab": {"a": 98}}})", R"(gives the id 98 to both "a" and "b")"},
           {R"({"model": {"merges": ["a b"]}})", R"(model.merges[0] needs the token "ab")"},
           {R"({"model": {"merges": ["ab"]}})", R"(model.merges[0] is "ab", but must be two tokens)"},
           {R"({"added_tokens": [{"content": 3}]})", "added_tokens[0].content is 3, but must be a string"}})
    EXPECT_THAT(loading(changes), refuses(cause));
  EXPECT_THAT([] { return Tokenizer("{\"model\": {", "t.json"); }, refuses("t.json is not valid JSON"));
}

TEST(PreTokenizer, EachBehaviourPlacesTheMatches) {
  const auto cut = [](const char *behavior, bool invert = false) {
    return piecesOf(splitting("-", behavior, invert), "-a--b");
  };
  EXPECT_THAT(cut("Isolated"), ElementsAre("-", "a", "-", "-", "b"));
  EXPECT_THAT(cut("Removed"), ElementsAre("a", "b"));
  EXPECT_THAT(cut("Removed", true), ElementsAre("-", "-", "-"));
  EXPECT_THAT(cut("MergedWithPrevious"), ElementsAre("-", "a-", "-", "b"));
  EXPECT_THAT(cut("MergedWithNext"), ElementsAre("-a", "-", "-b"));
  EXPECT_THAT(cut("Contiguous"), ElementsAre("-", "a", "--", "b"));
}

TEST(PreTokenizer, EachStepSeesOnlyThePiecesOfTheOneBefore) {
  Json steps = splitting(R"(\s+\z)");
  steps["pretokenizers"].insert(steps["pretokenizers"].begin(), Json{{"type", "Digits"}, {"individual_digits", true}});
  EXPECT_THAT(piecesOf(steps, "a b  12"), ElementsAre("a b", "  ", "1", "2"));
}

TEST(PreTokenizer, CutsAsTheFamiliesDo) {
  const std::string_view text = "I'LL getHTTP  春眠x 12345?!\n\n ";
  EXPECT_THAT(piecesOf({{"type", "ByteLevel"}}, text),
              ElementsAre(" I", "'", "LL", " getHTTP", " ", " 春眠x", " 12345", "?!", "\n\n "));
  EXPECT_THAT(piecesOf(splitting(kLlama3Pattern), text),
              ElementsAre("I", "'LL", " getHTTP", " ", " 春眠x", " ", "123", "45", "?!\n\n", " "));
  EXPECT_THAT(piecesOf(splitting(kKimiPattern), text),
              ElementsAre("I'LL", " get", "HTTP", " ", " ", "春眠", "x", " ", "123", "45", "?!\n\n", " "));
}

} // namespace
} // namespace mlac
