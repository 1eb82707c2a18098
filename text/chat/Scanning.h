// Reading a text of which only the start has arrived. No verdict here changes when more of it comes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace mlac {

constexpr std::string_view kWhiteSpace = " \t\r\n";

inline std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

enum class Match : uint8_t { No, Unsure, Yes };

/// Whether `text` starts with exactly `tag`.
Match matchTag(std::string_view text, std::string_view tag);

/// Matches one part after another. Once a part is `No` or `Unsure`, so is the whole.
class Lookahead {
public:
  explicit Lookahead(std::string_view text) : text(text) {}

  /// White space may be added or left out before the marker, before each of its tags, and wherever it has some.
  /// What follows the marker's last other byte is not taken.
  Lookahead &marker(std::string_view marker);
  Lookahead &space();
  /// Takes the byte if it is next.
  Lookahead &optional(char byte);
  /// Takes all up to a control character or one of `ends`.
  Lookahead &word(std::string_view ends, std::string &found);

  /// Whether a marker comes next, which is not taken.
  Match before(std::string_view next) const { return Lookahead(*this).marker(next).match; }

  Match match = Match::Yes;
  size_t length = 0;

private:
  /// Of a word or a run of white space. It bounds what is read again with each new token.
  static constexpr size_t kMaxRunBytes = 256;

  template <class Belongs> void takeRun(const Belongs &belongs);

  std::string_view text;
};

/// Finds the end of a JSON object or list.
class JsonScanner {
public:
  /// Takes bytes, from the opening bracket on, until the verdict is certain. Returns how many.
  size_t scan(std::string_view bytes);

  Match match() const { return verdict; }
  const std::string &json() const { return taken; }

private:
  /// It leaves room for the levels that a request puts around a call, when that comes back.
  static constexpr int kMaxDepth = 56;

  bool accepts(char byte);

  std::string taken;
  int depth = 0;
  bool inString = false, isEscaped = false;
  Match verdict = Match::Unsure;
};

} // namespace mlac
