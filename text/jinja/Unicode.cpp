#include "text/jinja/Unicode.h"

#include "text/tokenizer/Trim.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdio>

namespace mlac::jinja {
namespace {

constexpr char32_t kSharpS = 0xdf, kDottedCapitalI = 0x130, kCapitalSigma = 0x3a3, kFinalSigma = 0x3c2;
constexpr char32_t kIota = 0x3b9, kIotaSubscript = 0x345;

utf8proc_category_t category(char32_t character) { return utf8proc_category(static_cast<int32_t>(character)); }

bool hasCategory(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  return category(character) >= first && category(character) <= last;
}

char32_t mapped(char32_t character, Case wanted) {
  if (character == kSharpS) // utf8proc knows a capital one, which Unicode does not map to.
    return character;
  const auto code = static_cast<int32_t>(character);
  return wanted == Case::Lower   ? utf8proc_tolower(code)
         : wanted == Case::Upper ? utf8proc_toupper(code)
                                 : utf8proc_totitle(code);
}

bool endsWord(std::string_view before, std::string_view after) {
  return !before.empty() && isCased(takeLastCharacter(before)) && (after.empty() || !isCased(takeCharacter(after)));
}

} // namespace

std::string_view firstCharacter(std::string_view text) { return firstCharacters(text, 1); }

std::string_view lastCharacter(std::string_view text) { return lastCharacters(text, 1); }

std::string_view firstCharacters(std::string_view text, uint64_t count) {
  if (count >= text.size())
    return text;
  size_t end = 0;
  while (end < text.size() && (isContinuationByte(text[end]) || count-- > 0))
    ++end;
  return text.substr(0, end);
}

std::string_view lastCharacters(std::string_view text, uint64_t count) {
  if (count >= text.size())
    return text;
  size_t start = text.size();
  while (start > 0 && count > 0)
    count -= isContinuationByte(text[--start]) ? 0 : 1;
  return text.substr(start);
}

int64_t countCharacters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, isContinuationByte);
}

std::string encode(char32_t character) {
  std::string text;
  appendCharacter(text, character);
  return text;
}

std::string pythonEscape(char32_t character) {
  char text[16];
  const char *format = character < 0x100 ? "\\x%02x" : character < 0x10000 ? "\\u%04x" : "\\U%08x";
  return {text, static_cast<size_t>(std::snprintf(text, sizeof text, format, static_cast<unsigned>(character)))};
}

bool isCharacter(int64_t code) { return code >= 0 && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff); }

bool isSpace(char32_t character) {
  if (character < 0xa0)
    return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ') || character == 0x85;
  return hasCategory(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool isLineBreak(char32_t character) {
  return (character >= '\n' && character <= '\r') || (character >= 0x1c && character <= 0x1e) || character == 0x85 ||
         character == 0x2028 || character == 0x2029;
}

bool isPrintable(char32_t character) {
  return character == ' ' || hasCategory(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool isLetter(char32_t character) { return hasCategory(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }

bool isDecimal(char32_t character) { return category(character) == UTF8PROC_CATEGORY_ND; }

bool isAlphanumeric(char32_t character) {
  return isLetter(character) || hasCategory(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool isLower(char32_t character) {
  return category(character) == UTF8PROC_CATEGORY_LL ||
         (!isLetter(character) && mapped(character, Case::Upper) != character);
}

bool isUpper(char32_t character) {
  return category(character) == UTF8PROC_CATEGORY_LU ||
         (!isLetter(character) && mapped(character, Case::Lower) != character);
}

bool isCased(char32_t character) {
  return isLower(character) || isUpper(character) || category(character) == UTF8PROC_CATEGORY_LT;
}

std::string_view trimStart(std::string_view text) { return withoutLeading(text, isSpace); }

std::string_view trimEnd(std::string_view text) { return withoutTrailing(text, isSpace); }

void appendInCase(std::string &result, std::string_view text, size_t offset, Case wanted) {
  std::string_view after = text.substr(offset);
  const char32_t character = takeCharacter(after);
  const char32_t simple = mapped(character, wanted);
  if (wanted == Case::Lower) {
    const bool isFinalSigma = character == kCapitalSigma && endsWord(text.substr(0, offset), after);
    appendCharacter(result, isFinalSigma ? kFinalSigma : simple);
    if (character == kDottedCapitalI)
      result += "\u0307";
    return;
  }

  // The letters whose capital is several letters, such as the ligatures, are those that fold into several.
  int32_t parts[4];
  const auto count =
      utf8proc_decompose_char(static_cast<int32_t>(character), parts, std::size(parts), UTF8PROC_CASEFOLD, nullptr);
  const bool hasOwnTitle = simple != character || category(character) == UTF8PROC_CATEGORY_LT;
  if (count < 2 || isUpper(character) || (wanted == Case::Title && hasOwnTitle))
    return appendCharacter(result, simple);
  for (int i = 0; i < count; ++i) {
    if (wanted == Case::Upper || i == 0 || !isCased(parts[0]))
      appendCharacter(result, mapped(parts[i], wanted));
    else
      appendCharacter(result, parts[i] == kIota ? kIotaSubscript : parts[i]);
  }
}

} // namespace mlac::jinja
