#include "text/tokenizer/Utf8.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace mlac {
namespace {

/// 0 for a byte that starts no character.
size_t lengthFromLead(uint8_t lead) {
  if (lead < 0x80)
    return 1;
  if (lead < 0xc2 || lead > 0xf4)
    return 0;
  return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

/// The second byte is what rules out overlong forms, surrogates and values past U+10FFFF.
bool mayFollowLead(uint8_t lead, uint8_t second) {
  const int lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const int highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  return second >= lowest && second <= highest;
}

/// How far some bytes, which are not empty, go towards their first character.
struct Attempt {
  explicit Attempt(std::string_view bytes) : needed(lengthFromLead(bytes[0])) {
    const size_t available = std::min(needed, bytes.size());
    while (length < available && (length == 1 ? mayFollowLead(bytes[0], bytes[1]) : isContinuationByte(bytes[length])))
      ++length;
  }
  bool isWhole() const { return length == needed; }

  size_t needed, length = 1;
};

bool startsWithAsciiWord(std::string_view bytes) {
  uint64_t word = 0;
  if (bytes.size() < sizeof word)
    return false;
  std::memcpy(&word, bytes.data(), sizeof word);
  return (word & 0x8080'8080'8080'8080) == 0;
}

} // namespace

std::optional<size_t> findInvalidUtf8(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size();) {
    if (startsWithAsciiWord(bytes.substr(offset))) {
      offset += sizeof(uint64_t);
      continue;
    }
    const Attempt attempt(bytes.substr(offset));
    if (!attempt.isWhole())
      return offset;
    offset += attempt.length;
  }
  return std::nullopt;
}

std::string repairUtf8(std::string_view bytes) {
  std::string text;
  while (const std::optional<size_t> offset = findInvalidUtf8(bytes)) {
    text += bytes.substr(0, *offset);
    appendCharacter(text, 0xfffd);
    bytes.remove_prefix(*offset + Attempt(bytes.substr(*offset)).length);
  }
  return text += bytes;
}

size_t unfinishedUtf8(std::string_view bytes) {
  for (size_t count = 1; count <= std::min<size_t>(3, bytes.size()); ++count) {
    const Attempt attempt(bytes.substr(bytes.size() - count));
    if (attempt.length == count && attempt.needed > count)
      return count;
  }
  return 0;
}

char32_t takeCharacter(std::string_view &text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = lengthFromLead(lead);
  char32_t character = length == 1 ? lead : lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i)
    character = character << 6 | (text[i] & 0x3f);
  text.remove_prefix(length);
  return character;
}

char32_t takeLastCharacter(std::string_view &text) {
  size_t start = text.size() - 1;
  while (isContinuationByte(text[start]))
    --start;
  std::string_view last = text.substr(start);
  text = text.substr(0, start);
  return takeCharacter(last);
}

void appendCharacter(std::string &text, char32_t character) {
  constexpr uint8_t kLeadBits[] = {0, 0xc0, 0xe0, 0xf0};
  int following = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
  text += static_cast<char>(kLeadBits[following] | character >> 6 * following);
  while (following-- > 0)
    text += static_cast<char>(0x80 | (character >> 6 * following & 0x3f));
}

} // namespace mlac
