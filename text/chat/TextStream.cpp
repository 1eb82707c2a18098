#include "text/chat/TextStream.h"

#include "support/Error.h"
#include "text/tokenizer/Utf8.h"

#include <algorithm>
#include <utility>

namespace mlac {

TextStream::Matcher::Matcher(std::string stop) : text(std::move(stop)), borders(text.size() + 1) {
  // The borders are what the matcher finds in its own text, without the first byte.
  for (size_t i = 1; i < text.size(); ++i)
    borders[i + 1] = advance(borders[i], text[i]);
}

uint16_t TextStream::Matcher::advance(uint16_t matched, char byte) const {
  while (matched > 0 && text[matched] != byte)
    matched = borders[matched];
  return matched < text.size() && text[matched] == byte ? matched + 1 : matched;
}

TextStream::TextStream(const std::vector<std::string> &stops) : matched(stops.size()) {
  if (stops.size() > kMaxStops)
    fail("there are ", stops.size(), " stop strings, and the limit is ", kMaxStops);
  std::vector<Matcher> made;
  for (const std::string &stop : stops) {
    if (stop.size() > kMaxStopBytes)
      fail("stop string ", made.size() + 1, " has ", stop.size(), " bytes, and the limit is ", kMaxStopBytes);
    if (findInvalidUtf8(stop))
      fail("stop string ", made.size() + 1, " is not valid UTF-8");
    made.emplace_back(stop);
  }
  matchers = std::make_shared<const std::vector<Matcher>>(std::move(made));
}

std::string TextStream::push(std::string_view bytes) {
  unfinishedCharacter += bytes;
  const size_t settled = unfinishedCharacter.size() - unfinishedUtf8(unfinishedCharacter);
  const std::string characters = repairUtf8(std::string_view(unfinishedCharacter).substr(0, settled));
  unfinishedCharacter.erase(0, settled);
  return release(characters);
}

std::string TextStream::pushHidden(std::string_view bytes) {
  const auto found = std::ranges::find(*matchers, bytes, &Matcher::text);
  if (bytes.empty() || found == matchers->end())
    return {};
  std::string text = finish();
  matchedStop = matchedStop.value_or(found - matchers->begin());
  return text;
}

std::string TextStream::finish() {
  const std::string text = release(repairUtf8(std::exchange(unfinishedCharacter, {})));
  std::ranges::fill(matched, 0);
  return text + std::exchange(held, {});
}

std::string TextStream::release(std::string_view characters) {
  if (stopped())
    return {};
  for (const char byte : characters) {
    held += byte;
    size_t stopLength = 0;
    for (size_t index = 0; index < matched.size(); ++index) {
      const Matcher &matcher = (*matchers)[index];
      matched[index] = matcher.advance(matched[index], byte);
      if (matched[index] == matcher.text.size() && matched[index] > stopLength) {
        stopLength = matched[index];
        matchedStop = index;
      }
    }
    if (stopped()) {
      held.resize(held.size() - stopLength);
      return std::exchange(held, {});
    }
  }

  // A stop string starts with a whole character, so this never cuts one.
  const size_t undecided = matched.empty() ? 0 : std::ranges::max(matched);
  std::string text = held.substr(0, held.size() - undecided);
  held.erase(0, text.size());
  return text;
}

} // namespace mlac
