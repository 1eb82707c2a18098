#include "text/grammar/Regex.h"

#include "support/Error.h"
#include "text/tokenizer/Utf8.h"

#include <utility>

namespace mlac {

std::string respellRegex(std::string_view pattern) {
  constexpr std::string_view kPlainPunctuation = " !\"#%&',:;<=>@_`~";
  if (findInvalidUtf8(pattern))
    fail("the regex is not UTF-8");
  std::string spelt;
  while (!pattern.empty()) {
    const bool isEscaped = pattern.size() > 1 && pattern.front() == '\\';
    pattern.remove_prefix(isEscaped ? 1 : 0);
    const char32_t character = takeCharacter(pattern);
    if (character < ' ' || character > '~') {
      spelt += concat("\\u{", std::hex, static_cast<uint32_t>(character), "}");
      continue;
    }
    if (isEscaped && kPlainPunctuation.find(static_cast<char>(character)) == std::string_view::npos)
      spelt += '\\';
    spelt += static_cast<char>(character);
  }
  return spelt;
}

std::string withNarrowDots(std::string_view pattern) {
  std::string narrowed;
  bool isInClass = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string_view item = pattern.substr(at, pattern[at] == '\\' ? 2 : 1);
    at += item.size() - 1;
    isInClass = item == "[" || (isInClass && item != "]");
    narrowed += item == "." && !isInClass ? "[^\\r\\n]" : item;
  }
  return narrowed;
}

std::string wholeMatchOf(std::string_view pattern) {
  const bool fixesStart = pattern.starts_with('^');
  bool fixesEnd = pattern.ends_with('$');
  for (size_t at = pattern.size() - 1; pattern.ends_with('$') && at > 0 && pattern[at - 1] == '\\'; --at)
    fixesEnd = !fixesEnd;
  if (fixesStart == fixesEnd)
    return respellRegex(pattern);
  return respellRegex(fixesStart ? concat("(?:", pattern.substr(1), ").*")
                                 : concat(".*(?:", pattern.substr(0, pattern.size() - 1), ")"));
}

} // namespace mlac
