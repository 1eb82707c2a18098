#include "support/Error.h"
#include "test/fuzz/Target.h"
#include "test/unit/TokenizerFiles.h"
#include "text/chat/TextStream.h"
#include "text/tokenizer/Pattern.h"
#include "text/tokenizer/Tokenizer.h"
#include "text/tokenizer/Utf8.h"

namespace mlac::fuzz {
namespace {

constexpr std::string_view kText = "ab aab  b\r\n<s> <x>a'LL 12345 e\u0301\u0323 春眠 한 🙂\u00a0 ";

/// Has only a few tokens, so that most changes fall on the other settings.
std::string smallFile(const char *changes) {
  Json file = Json::parse(R"({
      "added_tokens": [{"id": 7, "content": "<s>", "special": true, "lstrip": false, "rstrip": true},
                       {"id": 8, "content": "<x>", "normalized": true, "lstrip": true, "single_word": true}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true, "use_regex": true},
      "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġa": 4, "Ġaab": 5, "?": 6},
                "merges": ["a b", "Ġ a", ["Ġa", "ab"]], "dropout": null, "byte_fallback": false}})");
  file.merge_patch(Json::parse(changes));
  return file.dump();
}

void exerciseTokenizer(std::string_view input) {
  const Tokenizer tokenizer(input, "tokenizer.json");
  const std::vector<int32_t> ids = tokenizer.encode(kText);
  for (const auto part : {std::span<const int32_t>(ids), tokenizer.prefix(), tokenizer.suffix()})
    for (const int32_t id : part)
      require(id >= 0 && id < tokenizer.size(), "each id is in the vocabulary");
  for (const int32_t id : ids)
    require(tokenizer.idOf(tokenizer.spellingOf(id)) == id, "a token's spelling leads back to it");
  require(!findInvalidUtf8(tokenizer.decode(ids)), "decoded text is UTF-8");
}

std::vector<Tokenizer> losslessTokenizers() {
  std::vector<Tokenizer> tokenizers;
  for (const std::string_view pattern : {kLlama3Pattern, kKimiPattern, std::string_view(R"(\s+$)")}) {
    Json file = tokenizerFile({"a a", "a b", "Ġ Ġ", "aa ab", "ĠĠ Ġ", "Ã ©"});
    file["pre_tokenizer"] = splitting(pattern);
    file["added_tokens"] = {addedToken("<s>", {{"special", true}}), addedToken("<s> <"), addedToken("春")};
    tokenizers.emplace_back(file.dump(), "tokenizer.json");
  }
  return tokenizers;
}

void exerciseText(std::string_view input) {
  static const std::vector<Tokenizer> tokenizers = losslessTokenizers();
  static const Tokenizer normalising(tokenizerFile({}, {{"normalizer", {{"type", "NFC"}}}}).dump(), "tokenizer.json");
  const std::string text = repairUtf8(input);
  require(!findInvalidUtf8(text) && (findInvalidUtf8(input) || text == input), "repairing mends only what is broken");
  for (const Tokenizer &tokenizer : tokenizers)
    require(tokenizer.decode(tokenizer.encode(text)) == text, "a text survives encoding and decoding");
  const std::vector<int32_t> ids = normalising.encode(input);
  require(normalising.encode(normalising.decode(ids)) == ids, "normalising twice is normalising once");
}

void exercisePattern(std::string_view input) {
  const Pattern pattern = Pattern::regex(input);
  Pattern::Search search(pattern);
  const auto isBoundary = [](size_t offset) { return offset == kText.size() || !isContinuationByte(kText[offset]); };
  for (size_t from = 0; from <= kText.size(); ++from)
    if (const auto match = isBoundary(from) ? search.find(kText, from) : std::nullopt)
      require(from <= match->begin && match->begin <= match->end && match->end <= kText.size() &&
                  isBoundary(match->begin) && isBoundary(match->end),
              "a match is whole characters, from the offset on");
}

std::string cutAtFirstStop(const std::string &text, const std::vector<std::string> &stops) {
  std::pair<size_t, size_t> first = {std::string::npos, text.size()}; // its end, and its start
  for (const std::string &stop : stops)
    if (const size_t start = text.find(stop); start != std::string::npos && !stop.empty())
      first = std::min(first, {start + stop.size(), start});
  return text.substr(0, first.second);
}

/// Each stop string ends in a bar, and the bytes follow.
void exerciseStream(std::string_view input) {
  std::vector<std::string> stops;
  for (size_t bar = input.find('|'); bar != std::string_view::npos; bar = input.find('|')) {
    stops.emplace_back(input.substr(0, bar));
    input.remove_prefix(bar + 1);
  }
  const std::string expected = cutAtFirstStop(repairUtf8(input), stops);
  for (const size_t tokenBytes : {1, 2, 3, 5, 1000}) {
    TextStream stream(stops);
    std::string text;
    for (size_t start = 0; start < input.size(); start += tokenBytes) {
      const std::string chunk = stream.push(input.substr(start, tokenBytes));
      require(!findInvalidUtf8(chunk), "each chunk is UTF-8");
      text += chunk;
    }
    require(text + stream.finish() == expected, "the stream and the whole answer agree");
  }
}

} // namespace

Target tokenizerTarget() {
  return {"tokenizer",
          {smallFile(R"({"model": {"unk_token": "?", "fuse_unk": true, "ignore_merges": true}})"),
           smallFile(R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
               "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                 {"type": "Split", "pattern": {"Regex": " ?\\p{L}+|\\s*"}, "behavior": "MergedWithNext"},
                 {"type": "Split", "pattern": {"String": "b"}, "behavior": "Contiguous", "invert": true},
                 {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "use_regex": false}]}})"),
           smallFile(R"({"post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [7]}},
               "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}})")},
          exerciseTokenizer};
}

Target textTarget() { return {"text", {std::string(kText), "<s> <s>aaab\u1100\u1161\u11a8\u212b"}, exerciseText}; }

Target patternTarget() {
  return {"pattern",
          {std::string(kLlama3Pattern), R"([\p{Lu}\d&&[^\p{Han}b-d]]*?\x{61}{,3}+(?<!\u0020)$|\A(?>.\W)(?i)[^]\x41])",
           R"(\s+$)"},
          exercisePattern};
}

Target streamTarget() {
  return {"stream",
          {"END|aab|abab|xEN aaEN abaaab END.", "🙂!|é|a🙂\xf0\x9f 春🙂!", "\ufffd|\n\n|ab\n\xe2\x82"},
          exerciseStream};
}

} // namespace mlac::fuzz
