#include "text/tokenizer/PatternSyntax.h"

#include "support/Error.h"
#include "text/tokenizer/Unicode.h"
#include "text/tokenizer/Utf8.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <vector>

namespace mlac {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool isAsciiAlphanumeric(char32_t c) { return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

std::string quote(char32_t character) { return concat("\\x{", std::hex, uint32_t{character}, "}"); }

std::string quote(std::span<const CharacterRange> ranges) {
  std::string members;
  for (const CharacterRange &range : ranges)
    members += quote(range.first) + "-" + quote(range.last);
  return members;
}

std::string propertyMembers(const std::string &name) {
  // General categories have one or two letters. Asking for a longer name as a script leaves out its extensions.
  return (name.size() <= 2 ? "\\p{" : "\\p{sc=") + name + "}" + quote(recentCharacters(name));
}

std::string wordMembers() {
  std::string members = quote(alphabeticSymbols());
  for (const char *category : {"L", "M", "Nd", "Nl", "Pc"})
    members += propertyMembers(category);
  return members;
}

/// A union of characters. PCRE2's classes neither nest nor intersect, so what does not fit in one is kept apart.
struct CharacterSet {
  std::string members;             ///< what can stand between [ and ]
  std::vector<std::string> others; ///< patterns that match one character each

  bool empty() const { return members.empty() && others.empty(); }

  void add(const CharacterSet &set) {
    members += set.members;
    others.insert(others.end(), set.others.begin(), set.others.end());
  }

  std::string pattern() const {
    std::string choices = members.empty() ? "" : "[" + members + "]";
    for (const std::string &other : others)
      choices += (choices.empty() ? "" : "|") + other;
    return others.size() + !members.empty() == 1 ? choices : "(?>" + choices + ")";
  }

  CharacterSet complement() const {
    return {"", {others.empty() ? "[^" + members + "]" : "(?:(?!" + pattern() + ")(?s:.))"}};
  }
  CharacterSet intersection(const CharacterSet &set) const {
    return {"", {"(?:(?=" + set.pattern() + ")" + pattern() + ")"}};
  }
};

class Translator {
public:
  explicit Translator(std::string_view expression) : rest(expression) {}

  std::string translate() {
    const std::string pattern = alternatives();
    if (!rest.empty())
      fail("a ) closes no group");
    // Where `C+X` fails at the start of a run of C, it fails all along the run. Trying each place, as `\s+$` would in
    // spaces before a digit, takes quadratic time.
    return leadingRun.empty() ? pattern : pattern + "|" + leadingRun + "(*SKIP)(*FAIL)";
  }

private:
  bool take(std::string_view text) {
    const bool found = rest.starts_with(text);
    rest.remove_prefix(found ? text.size() : 0);
    return found;
  }

  char32_t next() {
    if (rest.empty())
      fail("the pattern ends too early");
    return takeCharacter(rest);
  }

  /// The text before `closer`, which is taken too.
  std::string_view takeUntil(char closer) {
    const size_t length = rest.find(closer);
    if (length == std::string_view::npos)
      fail("a ", closer, " is missing");
    const std::string_view text = rest.substr(0, length);
    rest.remove_prefix(length + 1);
    return text;
  }

  [[noreturn]] static void refuse(std::string_view syntax) { fail(syntax, " is not supported in a pattern"); }

  void descend() {
    if (++depth > kMaxPatternDepth)
      fail("the pattern nests deeper than the limit of ", kMaxPatternDepth, " levels");
  }

  std::string alternatives() {
    std::string pattern;
    while (!rest.empty() && rest[0] != ')') {
      if (take("|")) {
        pattern += '|';
        if (depth == 0)
          leadingRun.clear();
      } else {
        pattern += term(/*isFirst=*/depth == 0 && pattern.empty());
      }
    }
    return pattern;
  }

  std::string term(bool isFirst) {
    for (const std::string_view anchor : {"^", "$", "\\A", "\\z", "\\Z"})
      if (take(anchor))
        return std::string(anchor);
    if (!quantifier().empty())
      fail("a quantifier has nothing to repeat");

    const bool isGroup = take("(");
    std::string pattern = isGroup ? group() : oneCharacter();
    const std::string first = quantifier();
    pattern += first;
    if (isFirst && !isGroup && first == "+")
      leadingRun = pattern;
    if (const std::string second = quantifier(); !second.empty()) {
      if (isFirst)
        leadingRun.clear();
      return "(?:" + pattern + ")" + second;
    }
    return pattern;
  }

  /// Empty where there is none. A brace that starts no count is an ordinary character.
  std::string quantifier() {
    for (const std::string_view sign : {"*?", "*+", "*", "+?", "++", "+", "??", "?+", "?"})
      if (take(sign))
        return std::string(sign);
    if (!rest.starts_with('{'))
      return "";
    const size_t comma = rest.find_first_not_of(kDigits, 1);
    const bool isRange = comma < rest.size() && rest[comma] == ',';
    const size_t closer = isRange ? rest.find_first_not_of(kDigits, comma + 1) : comma;
    if (closer >= rest.size() || rest[closer] != '}' || closer == (isRange ? 2 : 1))
      return "";
    const std::string count = (comma == 1 ? "{0" : "{") + std::string(rest.substr(1, closer));
    rest.remove_prefix(closer + 1);
    return isRange && take("?") ? count + "?" : count;
  }

  std::string group() {
    descend();
    // An option on its own covers the rest of the enclosing group, later alternatives included.
    const bool isBareOption = take("?i)");
    const std::string opener = isBareOption ? "?i:" : groupOpener();
    const std::string body = alternatives();
    if (!isBareOption && !take(")"))
      fail("a ) is missing");
    --depth;
    return "(" + opener + body + ")";
  }

  std::string groupOpener() {
    for (const std::string_view opener : {"?:", "?i:", "?-i:", "?=", "?!", "?<=", "?<!", "?>"})
      if (take(opener))
        return std::string(opener);
    if (rest.starts_with('?') || rest.starts_with('*'))
      refuse("(" + repairUtf8(rest.substr(0, 2)));
    return "?:";
  }

  std::string oneCharacter() {
    if (take("."))
      return ".";
    // Outside brackets, Oniguruma takes Latin-1's superscripts and fractions for word characters too.
    if (const bool isNegated = take("\\W"); isNegated || take("\\w")) {
      const CharacterSet word = {wordMembers() + "²³¹¼½¾", {}};
      return (isNegated ? word.complement() : word).pattern();
    }
    const CharacterSet set = nestedSet();
    return set.empty() ? quote(literal()) : set.pattern();
  }

  /// A class in brackets or an escape such as \s. Empty where neither comes next.
  CharacterSet nestedSet() {
    if (take("["))
      return bracketedSet();
    if (rest.size() < 2 || rest[0] != '\\' || std::string_view("dDpPsSwW").find(rest[1]) == std::string_view::npos)
      return {};
    const char letter = rest[1];
    rest.remove_prefix(2);
    bool isNegated = letter < 'a';
    CharacterSet set;
    switch (letter | 0x20) {
    case 'd':
      set.members = propertyMembers("Nd");
      break;
    case 's':
      set.members = quote(whiteSpace());
      break;
    case 'w':
      set.members = wordMembers();
      break;
    default:
      if (!take("{"))
        refuse("\\p without braces");
      isNegated ^= take("^");
      set.members = propertyMembers(propertyName());
    }
    return isNegated ? set.complement() : set;
  }

  std::string propertyName() {
    std::string name(takeUntil('}'));
    if (name.empty() || !std::ranges::all_of(name, [](char c) { return isAsciiAlphanumeric(c) || c == '_'; }))
      refuse("\\p{" + name + "}");
    return name;
  }

  CharacterSet bracketedSet() {
    descend();
    const bool isNegated = take("^");
    CharacterSet set = setMembers(/*isFirst=*/true);
    if (take("&&"))
      set = set.intersection(setMembers(/*isFirst=*/false));
    if (!take("]"))
      refuse("a second && in one class");
    --depth;
    return isNegated ? set.complement() : set;
  }

  CharacterSet setMembers(bool isFirst) {
    CharacterSet set;
    // A ] that comes first is a member.
    while (!rest.starts_with("&&") && (!rest.starts_with(']') || (isFirst && set.empty()))) {
      if (rest.starts_with("[:"))
        refuse("a POSIX class such as [:alpha:]");
      if (const CharacterSet nested = nestedSet(); !nested.empty()) {
        set.add(nested);
        continue;
      }
      set.members += quote(literal());
      if (!rest.starts_with("-]") && !rest.starts_with("-[") && !rest.starts_with("-&&") && take("-"))
        set.members += "-" + quote(literal());
    }
    if (set.empty())
      refuse("an empty side of &&");
    return set;
  }

  char32_t literal() {
    if (!take("\\"))
      return next();
    if (take("x{"))
      return hexadecimal(takeUntil('}'));
    if (take("u"))
      return hexadecimal(takeDigits(4));
    if (take("x")) {
      const char32_t byte = hexadecimal(takeDigits(2));
      if (byte >= 0x80)
        refuse("a byte from \\x80 up");
      return byte;
    }
    const char32_t character = next();
    if (!isAsciiAlphanumeric(character))
      return character;
    const size_t control = std::string_view("aefnrtv").find(static_cast<char>(character));
    if (control == std::string_view::npos)
      refuse(concat('\\', static_cast<char>(character)));
    return "\a\x1b\f\n\r\t\v"[control];
  }

  std::string_view takeDigits(size_t count) {
    if (rest.size() < count)
      fail("the pattern ends too early");
    const std::string_view digits = rest.substr(0, count);
    rest.remove_prefix(count);
    return digits;
  }

  static char32_t hexadecimal(std::string_view digits) {
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
    if (error != std::errc() || end != digits.data() + digits.size())
      fail('"', repairUtf8(digits), "\" is not a character's number in hexadecimal");
    return value;
  }

  std::string_view rest;
  int depth = 0;
  /// `C+`, where the pattern has one alternative, and that starts with a repeated character or class.
  std::string leadingRun;
};

void checkSource(std::string_view pattern) {
  if (pattern.size() > kMaxPatternBytes)
    fail("the pattern has ", pattern.size(), " bytes, and the limit is ", kMaxPatternBytes);
  if (findInvalidUtf8(pattern))
    fail("the pattern is not valid UTF-8");
}

} // namespace

std::string translateRegex(std::string_view expression) {
  checkSource(expression);
  return Translator(expression).translate();
}

std::string quoteLiteral(std::string_view text) {
  checkSource(text);
  std::string pattern;
  while (!text.empty())
    pattern += quote(takeCharacter(text));
  return pattern;
}

} // namespace mlac
