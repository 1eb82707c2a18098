#include "text/jinja/TokenCursor.h"

#include "text/jinja/Limits.h"

namespace mlac::jinja {

bool TokenCursor::at(std::string_view word, size_t ahead) const {
  const Token &token = peek(ahead);
  return (token.type == Token::Type::Name || token.type == Token::Type::Symbol) && token.text == word;
}

bool TokenCursor::accept(std::string_view word) {
  const bool found = at(word);
  if (found)
    next();
  return found;
}

void TokenCursor::expect(std::string_view word) {
  if (!accept(word))
    refuseToken(quote(word));
}

const std::string &TokenCursor::expect(Token::Type type, std::string_view description) {
  if (!at(type))
    refuseToken(description);
  return next().text;
}

void TokenCursor::refuse(std::string_view cause) const { throw SyntaxError(line(), std::string(cause)); }

void TokenCursor::refuseToken(std::string_view expected) const {
  refuse(concat("expected ", expected, ", not ", at(Token::Type::String) ? "the string " : "", quote(peek().text)));
}

TokenCursor::Nested::Nested(TokenCursor &cursor) : cursor(cursor) {
  if (++cursor.depth > kMaxNesting)
    cursor.refuse(concat("the template nests deeper than the limit of ", kMaxNesting, " levels"));
}

} // namespace mlac::jinja
