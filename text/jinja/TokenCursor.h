#pragma once

#include "text/jinja/Lexer.h"
#include "text/jinja/Syntax.h"

#include <algorithm>

namespace mlac::jinja {

/// The parser's place in the tokens. A `word` is a name or a symbol.
class TokenCursor {
public:
  explicit TokenCursor(std::vector<Token> tokens) : tokens(std::move(tokens)) {}

  const Token &peek(size_t ahead = 0) const { return tokens[std::min(position + ahead, tokens.size() - 1)]; }
  const Token &next() { return tokens[std::min(position++, tokens.size() - 1)]; }
  int line() const { return peek().line; }

  bool at(Token::Type type) const { return peek().type == type; }
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string &expect(Token::Type type, std::string_view description);

  [[noreturn]] void refuse(std::string_view cause) const;
  [[noreturn]] void refuseToken(std::string_view expected) const;

  /// Counts a level of the parser's recursion for as long as it lives.
  class Nested {
  public:
    explicit Nested(TokenCursor &cursor);
    Nested(const Nested &) = delete;
    ~Nested() { --cursor.depth; }

  private:
    TokenCursor &cursor;
  };

  /// The special names that have been read since the innermost macro began.
  Statement::Extras extras;

private:
  std::vector<Token> tokens;
  size_t position = 0;
  int depth = 0;
};

} // namespace mlac::jinja
