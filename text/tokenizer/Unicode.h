// Facts about characters where the libraries here and those behind `tokenizers` would otherwise disagree.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace mlac {

struct CharacterRange {
  char32_t first, last;
};

/// Unicode's White_Space.
std::span<const CharacterRange> whiteSpace();
bool isWhiteSpace(char32_t character);

/// The circled and squared letters: symbols by category, yet part of a word.
std::span<const CharacterRange> alphabeticSymbols();

/// The characters of a general category ("L", "So") or of "Han" that came after Unicode 14, up to Unicode 16.
/// `tokenizers` splits by 16, and Debian 12's PCRE2 knows 14, to which a pink heart is no symbol.
std::vector<CharacterRange> recentCharacters(std::string_view property);

/// Whether a character that takes part in normalisation came after Unicode 9, by which `tokenizers` normalises.
bool isTooRecentToNormalise(char32_t character);

} // namespace mlac
