// Python and `tokenizers` disagree on what a space is, so the caller says. The text is valid UTF-8.
#pragma once

#include "text/tokenizer/Utf8.h"

namespace mlac {

inline std::string_view withoutLeading(std::string_view text, bool (*isDropped)(char32_t)) {
  for (std::string_view rest = text; !rest.empty() && isDropped(takeCharacter(rest));)
    text = rest;
  return text;
}

inline std::string_view withoutTrailing(std::string_view text, bool (*isDropped)(char32_t)) {
  for (std::string_view rest = text; !rest.empty() && isDropped(takeLastCharacter(rest));)
    text = rest;
  return text;
}

} // namespace mlac
