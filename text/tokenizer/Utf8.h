#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace mlac {

/// The offset of the first byte that is not part of a whole, well-formed character.
std::optional<size_t> findInvalidUtf8(std::string_view bytes);

/// Replaces each longest start of a character that is not finished, and each stray byte, with one U+FFFD, as Unicode
/// recommends and as Rust and Python do.
std::string repairUtf8(std::string_view bytes);

/// How many bytes at the end are the start of a character that more bytes could finish: 0 to 3.
size_t unfinishedUtf8(std::string_view bytes);

constexpr bool isContinuationByte(char byte) { return (byte & 0xc0) == 0x80; }

/// Removes the first character from `text`, which is valid and not empty.
char32_t takeCharacter(std::string_view &text);

/// Removes the last character from `text`, which is valid and not empty.
char32_t takeLastCharacter(std::string_view &text);

void appendCharacter(std::string &text, char32_t character);

} // namespace mlac
