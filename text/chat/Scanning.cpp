#include "text/chat/Scanning.h"

#include "support/Json.h"

namespace mlac {
namespace {

bool isSpace(char byte) { return kWhiteSpace.find(byte) != std::string_view::npos; }
bool isControl(char byte) { return static_cast<uint8_t>(byte) < ' '; }

} // namespace

Match matchTag(std::string_view text, std::string_view tag) {
  if (text.starts_with(tag))
    return Match::Yes;
  return tag.starts_with(text) ? Match::Unsure : Match::No;
}

template <class Belongs> void Lookahead::takeRun(const Belongs &belongs) {
  for (size_t run = 0; match == Match::Yes; ++run, ++length) {
    if (run > kMaxRunBytes)
      match = Match::No;
    else if (length == text.size())
      match = Match::Unsure;
    if (match != Match::Yes || !belongs(text[length]))
      return;
  }
}

Lookahead &Lookahead::marker(std::string_view marker) {
  for (bool allowsSpace = true; const char byte : marker) {
    if (isSpace(byte)) {
      allowsSpace = true;
      continue;
    }
    if (std::exchange(allowsSpace, false) || byte == '<')
      space();
    if (match == Match::Yes)
      match = matchTag(text.substr(length), {&byte, 1});
    if (match != Match::Yes)
      break;
    ++length;
  }
  return *this;
}

Lookahead &Lookahead::space() {
  takeRun(isSpace);
  return *this;
}

Lookahead &Lookahead::optional(char byte) {
  if (match == Match::Yes && length == text.size())
    match = Match::Unsure;
  if (match == Match::Yes && text[length] == byte)
    ++length;
  return *this;
}

Lookahead &Lookahead::word(std::string_view ends, std::string &found) {
  const size_t start = length;
  takeRun([&](char byte) { return !isControl(byte) && ends.find(byte) == std::string_view::npos; });
  found = text.substr(start, length - start);
  return *this;
}

size_t JsonScanner::scan(std::string_view bytes) {
  size_t count = 0;
  while (verdict == Match::Unsure && count < bytes.size()) {
    if (!accepts(bytes[count])) {
      verdict = Match::No;
      break;
    }
    taken += bytes[count++];
    if (depth == 0)
      verdict = Json::accept(taken) ? Match::Yes : Match::No;
  }
  return count;
}

/// It follows only strings and brackets, and leaves the rest of the grammar to the library.
bool JsonScanner::accepts(char byte) {
  if (inString) {
    inString = isEscaped || byte != '"';
    isEscaped = !isEscaped && byte == '\\';
    return !isControl(byte);
  }
  inString = byte == '"';
  depth += byte == '{' || byte == '[' ? 1 : byte == '}' || byte == ']' ? -1 : 0;
  constexpr std::string_view kBareBytes = "{}[]:,\" \t\r\n+-.0123456789Eaeflnrstu";
  return depth <= kMaxDepth && kBareBytes.find(byte) != std::string_view::npos;
}

} // namespace mlac
