#include "text/jinja/Strings.h"

#include <algorithm>
#include <cstring>

namespace mlac::jinja {

size_t findText(Workspace &space, std::string_view text, std::string_view wanted) {
  if (wanted.size() > text.size())
    return kNowhere;
  // Unlike string_view::find, memmem takes linear time.
  const auto *found = static_cast<const char *>(memmem(text.data(), text.size(), wanted.data(), wanted.size()));
  space.spendOnScan(found ? found - text.data() + wanted.size() : text.size());
  return found ? found - text.data() : kNowhere;
}

size_t findLastText(Workspace &space, std::string_view text, std::string_view wanted) {
  if (wanted.empty())
    return text.size();
  for (size_t end = text.size(); end >= wanted.size(); --end) {
    if (text[end - 1] != wanted.back())
      continue;
    space.spendOnBytes(wanted.size());
    if (text.substr(0, end).ends_with(wanted)) {
      space.spendOnScan(text.size() - end);
      return end - wanted.size();
    }
  }
  space.spendOnScan(text.size());
  return kNowhere;
}

std::string_view replace(Workspace &space, std::string_view text, std::string_view from, std::string_view to,
                         int64_t count) {
  TracedText result;
  int64_t done = 0;
  for (; done != count; ++done) {
    size_t offset = findText(space, text, from);
    if (from.empty() && done > 0) // The empty string is found between all characters.
      offset = text.empty() ? kNowhere : firstCharacter(text).size();
    if (offset == kNowhere)
      break;
    space.append(result, text.substr(0, offset));
    space.appendInPlaceOf(result, to, text.substr(offset, from.size()));
    text.remove_prefix(offset + from.size());
  }
  if (done == 0)
    return text;
  space.append(result, text);
  return space.string(result).asText();
}

std::string_view repeat(Workspace &space, std::string_view text, int64_t times) {
  return space.repeat(text, std::clamp<int64_t>(times, 0, INT32_MAX));
}

Value strip(Workspace &space, Value string, Value characters, Side side) {
  const auto strips = [&](std::string_view character) {
    space.spend();
    return characters.is(Kind::None) ? isSpace(decode(character))
                                     : findText(space, characters.asText(), character) != kNowhere;
  };
  std::string_view text = string.asText();
  while (side != Side::End && !text.empty() && strips(firstCharacter(text)))
    takeCharacter(text);
  while (side != Side::Start && !text.empty() && strips(lastCharacter(text)))
    takeLastCharacter(text);
  return Value::string(text, string.isMarkup());
}

std::string_view pad(Workspace &space, std::string_view text, int64_t width, std::string_view fill, Side side) {
  space.spendOnScan(text.size());
  const int64_t missing = std::max<int64_t>(width, 0) - countCharacters(text);
  if (missing <= 0)
    return text;
  // Where Python's `center` puts an odd character depends on the width.
  const int64_t before = side == Side::Both ? missing / 2 + (missing & width & 1) : side == Side::Start ? missing : 0;
  return space.join(space.join(repeat(space, fill, before), text), repeat(space, fill, missing - before));
}

std::vector<Value> splitLines(Workspace &space, std::string_view text, bool keepEnds) {
  space.spendOnScan(text.size());
  std::vector<Value> lines;
  while (!text.empty()) {
    std::string_view rest = text;
    size_t length = 0;
    while (!rest.empty() && !isLineBreak(takeCharacter(rest)))
      length = text.size() - rest.size();
    if (text.substr(length).starts_with("\r\n"))
      rest.remove_prefix(1);
    space.append(lines, Value::string(text.substr(0, keepEnds ? text.size() - rest.size() : length)));
    text = rest;
  }
  return lines;
}

Value changeCase(Workspace &space, Value string, Case initial, Case rest, bool (*separates)(char32_t)) {
  const std::string_view text = string.asText();
  TracedText result;
  bool startsWord = true;
  for (std::string_view unread = text; !unread.empty();) {
    std::string changed;
    appendInCase(changed, text, text.size() - unread.size(), startsWord ? initial : rest);
    space.appendInPlaceOf(result, changed, firstCharacter(unread));
    const char32_t character = takeCharacter(unread);
    startsWord = separates && separates(character);
  }
  return space.string(result, string.isMarkup());
}

bool isAllInCase(Workspace &space, std::string_view text, bool (*wanted)(char32_t)) {
  bool found = false;
  while (!text.empty()) {
    space.spend();
    const char32_t character = takeCharacter(text);
    if (wanted(character))
      found = true;
    else if (isCased(character))
      return false;
  }
  return found;
}

Value escapeHtml(Workspace &space, Value string) {
  constexpr std::string_view kEntities[][2] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  if (string.isMarkup())
    return string;
  std::string_view text = string.asText();
  for (const auto &[character, entity] : kEntities)
    text = replace(space, text, character, entity, -1);
  return Value::string(text, true);
}

} // namespace mlac::jinja
