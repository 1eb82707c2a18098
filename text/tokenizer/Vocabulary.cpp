#include "text/tokenizer/Vocabulary.h"

#include "support/Json.h"
#include "text/tokenizer/Utf8.h"

#include <array>

namespace mlac {
namespace {

/// GPT-2's alphabet. A byte that Latin-1 can print stands for itself, and the other 68 take U+0100 onwards.
struct Alphabet {
  constexpr Alphabet() {
    bytes.fill(-1);
    char32_t spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      characters[byte] = printable ? byte : spare++;
      bytes[characters[byte]] = byte;
    }
  }

  std::array<char32_t, 256> characters{};
  std::array<int, 256 + 68> bytes{};
};

constexpr Alphabet kAlphabet;

/// A spelling with a character from outside the alphabet stands for itself.
std::string bytesFromSpelling(std::string_view spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const char32_t character = takeCharacter(rest);
    if (character >= kAlphabet.bytes.size() || kAlphabet.bytes[character] < 0)
      return std::string(spelling);
    bytes += static_cast<char>(kAlphabet.bytes[character]);
  }
  return bytes;
}

std::optional<int32_t> lookUp(const std::unordered_map<std::string, int32_t> &ids, const std::string &spelling) {
  const auto found = ids.find(spelling);
  return found == ids.end() ? std::nullopt : std::optional(found->second);
}

} // namespace

std::string spellBytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes)
    appendCharacter(spelling, kAlphabet.characters[static_cast<uint8_t>(byte)]);
  return spelling;
}

Vocabulary::Vocabulary(const Setting &vocab) {
  if (!vocab.json().is_object() || vocab.json().empty())
    vocab.mustBe("an object that gives each token its id");
  const auto &entries = vocab.json().get_ref<const Json::object_t &>();
  if (entries.size() > kMaxTokens)
    fail(vocab.name(), " has ", entries.size(), " tokens, and the limit is ", kMaxTokens);
  modelIds.reserve(entries.size());
  tokens.resize(entries.size());
  for (const auto &[spelling, value] : entries) {
    if (!value.is_number_unsigned() || value.get<uint64_t>() >= kMaxTokens)
      fail(vocab.name(), " gives ", excerpt(spelling), " the id ", excerpt(value), ", but ids go from 0 to ",
           kMaxTokens - 1);
    const auto id = value.get<int32_t>();
    Token &token = define(id);
    if (!token.spelling.empty())
      fail(vocab.name(), " gives the id ", id, " to both ", excerpt(token.spelling), " and ", excerpt(spelling));
    token.spelling = modelIds.emplace(spelling, id).first->first;
    token.bytes = bytesFromSpelling(spelling);
  }
  nextId = static_cast<int32_t>(entries.size());
}

int32_t Vocabulary::add(const std::string &content, std::string_view text, bool special) {
  const std::optional<int32_t> known = find(content);
  const int32_t id = known.value_or(nextId);
  if (id >= kMaxTokens)
    fail("added_tokens takes the ids past the limit of ", kMaxTokens - 1);
  nextId = std::max(nextId, id + 1);
  Token &token = define(id);
  if (!known) {
    if (!token.spelling.empty())
      fail("the added token ", excerpt(content), " would take the id ", id, " of ", excerpt(token.spelling),
           ", because model.vocab skips some ids");
    token.spelling = addedIds.emplace(content, id).first->first;
    token.bytes = text;
  }
  token.special |= special;
  return id;
}

std::optional<int32_t> Vocabulary::find(const std::string &spelling) const {
  const std::optional<int32_t> id = findInModel(spelling);
  return id ? id : lookUp(addedIds, spelling);
}

std::optional<int32_t> Vocabulary::findInModel(const std::string &spelling) const { return lookUp(modelIds, spelling); }

Vocabulary::Token &Vocabulary::define(int32_t id) {
  if (id >= size())
    tokens.resize(id + 1);
  return tokens[id];
}

} // namespace mlac
