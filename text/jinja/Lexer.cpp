#include "text/jinja/Lexer.h"

#include "text/jinja/Unicode.h"
#include "text/jinja/Value.h"

#include <algorithm>
#include <charconv>

namespace mlac::jinja {
namespace {

using Type = Token::Type;

constexpr std::string_view kDigits = "0123456789";

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isNamePart(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || isDigit(c); }

/// Every kind of line break becomes "\n", and the last one is dropped.
std::string normalizeLines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i)
    if (source.substr(i, 2) != "\r\n")
      text += source[i] == '\r' ? '\n' : source[i];
  if (text.ends_with('\n'))
    text.pop_back();
  return text;
}

class Lexer {
public:
  explicit Lexer(std::string_view source) : source(source) {}

  std::vector<Token> run() {
    if (const std::optional<size_t> fault = findInvalidUtf8(source)) {
      advance(*fault);
      refuse("this is not UTF-8; save the template as UTF-8");
    }
    for (size_t tag = findTag(); tag != kNowhere; tag = findTag()) {
      const char opener = source[tag + 1];
      readTextAndOpener(tag);
      if (opener == '#')
        skipComment();
      else if (opener == '{')
        readTag(Type::PrintBegin, Type::PrintEnd, "}}");
      else if (!readRaw())
        readTag(Type::TagBegin, Type::TagEnd, "%}");
    }
    if (!rest().empty())
      take(Type::Text, rest().size());
    emit(Type::End, "");
    return std::move(tokens);
  }

private:
  std::string_view rest() const { return source.substr(position); }
  char peek(size_t ahead = 0) const { return position + ahead < source.size() ? source[position + ahead] : '\0'; }
  [[noreturn]] void refuse(const std::string &cause) const { throw SyntaxError(line, cause); }
  void emit(Type type, std::string_view text) { tokens.push_back({type, line, std::string(text)}); }

  void advance(size_t bytes) {
    line += static_cast<int>(std::ranges::count(rest().substr(0, bytes), '\n'));
    position += bytes;
  }

  void take(Type type, size_t bytes) {
    emit(type, rest().substr(0, bytes));
    advance(bytes);
  }

  void skipSpace() { advance(rest().size() - trimStart(rest()).size()); }

  size_t findTag() const {
    for (size_t at = source.find('{', position); at != kNowhere && at + 1 < source.size();
         at = source.find('{', at + 1))
      if (source[at + 1] == '{' || source[at + 1] == '%' || source[at + 1] == '#')
        return at;
    return kNowhere;
  }

  /// The length of `{%`, `{%-` or the like at the start of the text.
  static size_t openerLength(std::string_view text) { return text.substr(2, 1).find_first_of("-+") == 0 ? 3 : 2; }

  void readTextAndOpener(size_t tag) {
    const std::string_view opener = source.substr(tag, openerLength(source.substr(tag)));
    std::string_view text = source.substr(position, tag - position);
    if (opener.ends_with('-')) {
      text = trimEnd(text);
    } else if (opener == "{%" || opener == "{#") {
      const size_t lineStart = text.rfind('\n') + 1;
      const bool startsLine = lineStart > 0 || position == 0 || source[position - 1] == '\n';
      if (startsLine && trimStart(text.substr(lineStart)).empty())
        text = text.substr(0, lineStart);
    }
    if (!text.empty())
      emit(Type::Text, text);
    advance(tag + opener.size() - position);
  }

  /// The length of `closer` with its sign at the start of the text, or 0.
  static size_t closerLength(std::string_view text, std::string_view closer) {
    const size_t sign = text.starts_with('-') || (text.starts_with('+') && closer != "}}") ? 1 : 0;
    return text.substr(sign).starts_with(closer) ? sign + closer.size() : 0;
  }

  bool skipCloser(std::string_view closer) {
    const size_t length = closerLength(rest(), closer);
    if (length == 0)
      return false;
    const char sign = peek();
    advance(length);
    if (sign == '-')
      skipSpace();
    else if (sign != '+' && closer != "}}" && peek() == '\n')
      advance(1);
    return true;
  }

  void skipComment() {
    const size_t end = rest().find("#}");
    if (end == kNowhere)
      refuse("the comment is not closed with #}");
    advance(end > 0 && (peek(end - 1) == '-' || peek(end - 1) == '+') ? end - 1 : end);
    skipCloser("#}");
  }

  /// The distance to the closer, if `word` is all that stands before it, or 0.
  static size_t matchLoneWord(std::string_view text, std::string_view word) {
    std::string_view tail = trimStart(text);
    if (!tail.starts_with(word))
      return 0;
    tail = trimStart(tail.substr(word.size()));
    return closerLength(tail, "%}") > 0 ? text.size() - tail.size() : 0;
  }

  bool readRaw() {
    const size_t length = matchLoneWord(rest(), "raw");
    if (length == 0 || peek(length) == '+')
      return false;
    advance(length);
    if (peek() == '-')
      skipCloser("%}");
    else
      advance(2); // `trim_blocks` does not apply to this tag.
    for (size_t tag = source.find("{%", position); tag != kNowhere; tag = source.find("{%", tag + 2)) {
      if (const size_t end = matchLoneWord(source.substr(tag + openerLength(source.substr(tag))), "endraw")) {
        readTextAndOpener(tag);
        advance(end);
        return skipCloser("%}");
      }
    }
    refuse("'raw' is not closed with 'endraw'");
  }

  void readTag(Type begin, Type end, std::string_view closer) {
    const int firstLine = line;
    emit(begin, "");
    // The `}}` of `{{ {1: {2: 3}} }}` closes two dicts.
    int openBraces = 0;
    for (skipSpace(); openBraces > 0 || closerLength(rest(), closer) == 0; skipSpace()) {
      if (rest().empty())
        throw SyntaxError(firstLine, concat("the tag is not closed with ", closer));
      openBraces += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
      readToken();
    }
    emit(end, closer);
    skipCloser(closer);
  }

  void readToken() {
    if (isDigit(peek()))
      return readNumber();
    if (isNamePart(peek()))
      return take(Type::Name, std::ranges::find_if_not(rest(), isNamePart) - rest().begin());
    if (peek() == '"' || peek() == '\'')
      return readString();
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="})
      if (rest().starts_with(symbol))
        return take(Type::Symbol, 2);
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek()) == kNowhere)
      refuse("unexpected character " + quote(firstCharacter(rest())));
    take(Type::Symbol, 1);
  }

  /// The end of the digits that start `ahead`, with single underscores before any of them.
  size_t endOfDigits(size_t ahead, std::string_view digits = kDigits) const {
    while (digits.find(peek(peek(ahead) == '_' ? ahead + 1 : ahead)) != kNowhere)
      ++ahead;
    return ahead;
  }

  void readNumber() {
    const bool hasBase = peek() == '0' && std::string_view("xXoObB").find(peek(1)) != kNowhere;
    const size_t whole = hasBase ? endOfDigits(2, "0123456789abcdefABCDEF") : endOfDigits(0);
    size_t end = whole;
    if (!hasBase && source[position - 1] != '.') { // `rows.0.1` holds no float.
      if (peek(end) == '.' && isDigit(peek(end + 1)))
        end = endOfDigits(end + 1);
      const size_t exponent = end + (peek(end + 1) == '+' || peek(end + 1) == '-' ? 2 : 1);
      if ((peek(end) == 'e' || peek(end) == 'E') && isDigit(peek(exponent)))
        end = endOfDigits(exponent);
    }
    take(end == whole ? Type::Integer : Type::Float, end);
    std::erase(tokens.back().text, '_');
  }

  void readString() {
    const char delimiter = peek();
    Token token = {Type::String, line, ""};
    for (advance(1); peek() != delimiter;) {
      if (rest().size() < 2)
        throw SyntaxError(token.line, "the string is not closed");
      const char next = peek();
      advance(1);
      token.text += next == '\\' ? readEscape() : std::string(1, next);
    }
    advance(1);
    tokens.push_back(std::move(token));
  }

  /// Python's escapes, after the backslash.
  std::string readEscape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv", kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (peek() >= '0' && peek() <= '7')
      return readCode(8, 1, 3);
    const std::string_view character = firstCharacter(rest());
    advance(character.size());
    if (const size_t index = kLetters.find(character); index != kNowhere)
      return {kMeanings[index]};
    switch (character.front()) {
    case '\n':
      return "";
    case 'x':
      return readCode(16, 2, 2);
    case 'u':
      return readCode(16, 4, 4);
    case 'U':
      return readCode(16, 8, 8);
    case 'N':
      refuse("the escape \\N{...} is not supported");
    default:
      // Jinja escapes all that is not ASCII before it resolves escapes, and the two backslashes become one.
      return character.size() > 1 ? pythonEscape(decode(character)) : concat('\\', character);
    }
  }

  std::string readCode(int base, size_t leastDigits, size_t mostDigits) {
    const std::string_view digits = rest().substr(0, mostDigits);
    uint32_t code = 0;
    const size_t length = std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
    if (length < leastDigits || !isCharacter(code))
      refuse("an escape in the string does not name a character");
    advance(length);
    return encode(code);
  }

  std::string_view source;
  size_t position = 0;
  int line = 1;
  std::vector<Token> tokens;
};

} // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(normalizeLines(source)).run(); }

} // namespace mlac::jinja
