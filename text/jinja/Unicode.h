// Python's view of text. A template's strings are always valid UTF-8, and are counted in characters.
#pragma once

#include "text/tokenizer/Utf8.h"

#include <cstdint>

namespace mlac::jinja {

constexpr size_t kNowhere = std::string_view::npos;

/// Empty for empty text.
std::string_view firstCharacter(std::string_view text);
std::string_view lastCharacter(std::string_view text);
/// At most `count` characters.
std::string_view firstCharacters(std::string_view text, uint64_t count);
std::string_view lastCharacters(std::string_view text, uint64_t count);
int64_t countCharacters(std::string_view text);

inline char32_t decode(std::string_view character) { return takeCharacter(character); }
std::string encode(char32_t character);
/// \xe9, \u20ac or \U0001f600.
std::string pythonEscape(char32_t character);

/// Surrogates are not characters.
bool isCharacter(int64_t code);
bool isSpace(char32_t character);
bool isLineBreak(char32_t character);
bool isPrintable(char32_t character);
bool isLetter(char32_t character);
bool isDecimal(char32_t character);
bool isAlphanumeric(char32_t character);
bool isLower(char32_t character);
bool isUpper(char32_t character);
bool isCased(char32_t character);

std::string_view trimStart(std::string_view text);
std::string_view trimEnd(std::string_view text);

enum class Case { Lower, Upper, Title };

/// Appends the character at `offset` of `text` in another case, in which it may be several characters. A sigma's form
/// depends on its neighbours.
void appendInCase(std::string &result, std::string_view text, size_t offset, Case wanted);

} // namespace mlac::jinja
