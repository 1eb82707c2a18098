#include "text/jinja/Printing.h"

#include "support/Error.h"
#include "text/jinja/Numbers.h"
#include "text/jinja/Unicode.h"

namespace mlac::jinja {
namespace {

class Printer {
public:
  explicit Printer(Workspace &space) : space(space) {}

  void print(Value value, int depth) {
    checkValueDepth(depth);
    switch (value.kind()) {
    case Kind::Undefined:
      return write("Undefined");
    case Kind::None:
      return write("None");
    case Kind::Boolean:
      return write(value.isTrue() ? "True" : "False");
    case Kind::Integer:
    case Kind::Float:
      return write(numberText(value));
    case Kind::String:
      write(value.isMarkup() ? "Markup(" : "");
      printString(value.asText());
      return write(value.isMarkup() ? ")" : "");
    case Kind::List:
      return printItems("[", value, "]", depth);
    case Kind::Tuple:
      return printItems("(", value, value.size() == 1 ? ",)" : ")", depth);
    case Kind::Dict:
      return printItems("{", value, "}", depth);
    case Kind::DictKeys:
      return printItems("dict_keys([", value, "])", depth);
    case Kind::DictValues:
      return printItems("dict_values([", value, "])", depth);
    case Kind::DictItems:
      return printItems("dict_items([", value, "])", depth);
    case Kind::Range:
      return printRange(value.bounds());
    default: // Python would print an address.
      fail("printing ", value.describe(), " is not supported");
    }
  }

  TracedText text;

private:
  void write(std::string_view more) { space.append(text, more); }

  void printItems(std::string_view opener, Value value, std::string_view closer, int depth) {
    write(opener);
    for (int64_t i = 0; i < value.size(); ++i) {
      if (i > 0)
        write(value.is(Kind::Dict) && i % 2 == 1 ? ": " : ", ");
      print(value.at(i), depth + 1);
    }
    write(closer);
  }

  void printRange(const Range &range) {
    write("range(" + std::to_string(range.start) + ", " + std::to_string(range.stop));
    write(range.step == 1 ? ")" : ", " + std::to_string(range.step) + ")");
  }

  void printString(std::string_view string) {
    const std::string_view delimiter = string.find('\'') != kNowhere && string.find('"') == kNowhere ? "\"" : "'";
    constexpr std::string_view kSpecial = "\\\n\r\t", kLetters = "\\nrt";
    write(delimiter);
    while (!string.empty()) {
      const std::string_view character = firstCharacter(string);
      const char32_t code = takeCharacter(string);
      if (const size_t index = kSpecial.find(character); index != kNowhere || character == delimiter) {
        const char escape[] = {'\\', character == delimiter ? delimiter.front() : kLetters[index]};
        space.appendInPlaceOf(text, {escape, sizeof escape}, character);
      } else if (isPrintable(code)) {
        write(character);
      } else {
        space.appendInPlaceOf(text, pythonEscape(code), character);
      }
    }
    write(delimiter);
  }

  Workspace &space;
};

} // namespace

std::string_view toText(Workspace &space, Value value) {
  return value.is(Kind::String) ? value.asText() : value.is(Kind::Undefined) ? "" : represent(space, value);
}

Value toString(Workspace &space, Value value) { return Value::string(toText(space, value), value.isMarkup()); }

std::string_view represent(Workspace &space, Value value) {
  Printer printer(space);
  printer.print(value, 0);
  return space.string(printer.text).asText();
}

} // namespace mlac::jinja
