#include "text/tokenizer/Nfc.h"

#include "text/tokenizer/Trim.h"
#include "text/tokenizer/Unicode.h"
#include "text/tokenizer/Utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <vector>

namespace mlac {
namespace {

using Characters = std::vector<utf8proc_int32_t>;

constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

/// utf8proc 2.8 takes this Hangul vowel for an empty final consonant, and drops it after a syllable.
constexpr char32_t kJungseongOYae = 0x11a7;

int combiningClass(utf8proc_int32_t character) { return utf8proc_get_property(character)->combining_class; }

void appendDecomposed(Characters &characters, char32_t character) {
  utf8proc_int32_t parts[4]; // the longest canonical decomposition
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character), parts, std::ssize(parts), kOptions, nullptr);
  characters.insert(characters.end(), parts, parts + std::clamp<utf8proc_ssize_t>(count, 0, std::ssize(parts)));
}

/// Sorts by combining class, and keeps the order within one. utf8proc's own sort takes quadratic time.
void orderMarks(std::span<utf8proc_int32_t> marks) {
  if (std::ranges::is_sorted(marks, {}, combiningClass))
    return;
  std::map<int, Characters> byClass;
  for (const utf8proc_int32_t mark : marks)
    byClass[combiningClass(mark)].push_back(mark);
  auto next = marks.begin();
  for (const auto &[combining, members] : byClass)
    next = std::ranges::copy(members, next).out;
}

/// Moves `characters` to the end of `text`.
void appendComposed(std::string &text, Characters &characters) {
  for (auto marks = characters.begin(); marks != characters.end();) {
    marks = std::find_if(marks, characters.end(), combiningClass);
    const auto end = std::find_if_not(marks, characters.end(), combiningClass);
    orderMarks({marks, end});
    marks = end;
  }
  characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), kOptions));
  for (const utf8proc_int32_t character : characters)
    appendCharacter(text, character);
  characters.clear();
}

} // namespace

std::string toNfc(std::string_view text) {
  // Nothing changes below U+0300, whose first byte is CC.
  if (std::ranges::all_of(text, [](char byte) { return static_cast<uint8_t>(byte) < 0xcc; }))
    return std::string(text);

  std::string normal;
  Characters pending;
  while (!text.empty()) {
    const char32_t character = takeCharacter(text);
    if (character == kJungseongOYae || isTooRecentToNormalise(character)) {
      appendComposed(normal, pending);
      appendCharacter(normal, character);
    } else {
      appendDecomposed(pending, character);
    }
  }
  appendComposed(normal, pending);
  return normal;
}

size_t firstNfcBoundary(std::string_view text) {
  // Only marks, and the vowels and final consonants of Hangul, join a character before them or change places.
  const auto clings = [](char32_t character) {
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
    return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
           (character >= 0x1160 && character <= 0x11ff);
  };
  return text.size() - withoutLeading(text, clings).size();
}

} // namespace mlac
