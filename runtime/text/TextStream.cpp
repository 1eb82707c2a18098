#include "runtime/text/TextStream.h"

#include "runtime/support/Error.h"
#include "runtime/text/Utf8.h"

#include <algorithm>
#include <utility>

namespace mlac {

TextStream::Matcher::Matcher(std::string stop) : text(std::move(stop)), borders(text.size() + 1) {
  // The borders are what the matcher finds in its own text, without the first byte.
  for (size_t i = 1; i < text.size(); ++i) {
    advance(text[i]);
    borders[i + 1] = matched;
  }
  matched = 0;
}

void TextStream::Matcher::advance(char byte) {
  while (matched > 0 && text[matched] != byte)
    matched = borders[matched];
  if (matched < text.size() && text[matched] == byte)
    ++matched;
}

TextStream::TextStream(const std::vector<std::string> &stops) {
  if (stops.size() > kMaxStops)
    fail("there are ", stops.size(), " stop strings, and the limit is ", kMaxStops);
  for (const std::string &stop : stops) {
    if (stop.size() > kMaxStopBytes)
      fail("stop string ", matchers.size() + 1, " has ", stop.size(), " bytes, and the limit is ", kMaxStopBytes);
    if (findInvalidUtf8(stop))
      fail("stop string ", matchers.size() + 1, " is not valid UTF-8");
    matchers.emplace_back(stop);
  }
}

std::string TextStream::push(std::string_view bytes) {
  unfinishedCharacter += bytes;
  const size_t settled = unfinishedCharacter.size() - unfinishedUtf8(unfinishedCharacter);
  const std::string characters = repairUtf8(std::string_view(unfinishedCharacter).substr(0, settled));
  unfinishedCharacter.erase(0, settled);
  return release(characters);
}

std::string TextStream::finish() {
  const std::string text = release(repairUtf8(std::exchange(unfinishedCharacter, {})));
  for (Matcher &matcher : matchers)
    matcher.matched = 0;
  return text + std::exchange(held, {});
}

std::string TextStream::release(std::string_view characters) {
  if (stopped())
    return {};
  for (const char byte : characters) {
    held += byte;
    size_t stopLength = 0;
    for (size_t index = 0; index < matchers.size(); ++index) {
      Matcher &matcher = matchers[index];
      matcher.advance(byte);
      if (matcher.matched == matcher.text.size() && matcher.matched > stopLength) {
        stopLength = matcher.matched;
        matchedStop = index;
      }
    }
    if (stopped()) {
      held.resize(held.size() - stopLength);
      return std::exchange(held, {});
    }
  }

  // A stop string starts with a whole character, so this never cuts one.
  size_t undecided = 0;
  for (const Matcher &matcher : matchers)
    undecided = std::max(undecided, matcher.matched);
  std::string text = held.substr(0, held.size() - undecided);
  held.erase(0, text.size());
  return text;
}

} // namespace mlac
