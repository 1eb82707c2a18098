#pragma once

#include "support/Error.h"

#include <string>
#include <string_view>
#include <vector>

namespace mlac::jinja {

struct Token {
  enum class Type { Text, PrintBegin, PrintEnd, TagBegin, TagEnd, Name, Symbol, String, Integer, Float, End };

  Type type;
  int line;
  /// A string's escapes are resolved, and a number has no underscores.
  std::string text;
};

/// An error whose origin the Template adds.
class SyntaxError : public Error {
public:
  SyntaxError(int line, const std::string &cause) : Error(cause), line(line) {}

  int line;
};

/// Drops comments, and the white space that `-`, `trim_blocks` and `lstrip_blocks` remove. The last token is End.
std::vector<Token> tokenize(std::string_view source);

} // namespace mlac::jinja
