#include "text/jinja/Json.h"

#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Numbers.h"
#include "text/jinja/Operators.h"
#include "text/jinja/Strings.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace mlac::jinja {
namespace {

using OrderedJson = nlohmann::ordered_json;

Value importString(Workspace &space, std::string_view text) {
  space.checkText(text.size());
  if (findInvalidUtf8(text))
    fail("a message or another variable holds text that is not UTF-8");
  return Value::string(text);
}

Value importAt(Workspace &space, const OrderedJson &json, int depth) {
  checkValueDepth(depth);
  if (json.is_string())
    return importString(space, json.get_ref<const std::string &>());
  if (json.is_boolean())
    return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned())
    return Value::unsignedInteger(json.get<uint64_t>());
  if (json.is_number())
    return json.is_number_float() ? Value::real(json.get<double>()) : Value::integer(json.get<int64_t>());
  if (!json.is_structured())
    return Value::none();
  const std::span<Value> items = space.array(json.size() * (json.is_object() ? 2 : 1));
  auto next = items.begin();
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (json.is_object())
      *next++ = importString(space, item.key());
    *next++ = importAt(space, *item, depth + 1);
  }
  return Value::sequence(json.is_object() ? Kind::Dict : Kind::List, items);
}

class JsonWriter {
public:
  explicit JsonWriter(const Call &call) : space(call.space) {
    const auto [ensureAscii, indent, separators, sortKeys] = call.bind({{"ensure_ascii", Value::boolean(false)},
                                                                        {"indent", Value::none()},
                                                                        {"separators", Value::none()},
                                                                        {"sort_keys", Value::boolean(false)}});
    onlyAscii = ensureAscii.isTrue();
    sorts = sortKeys.isTrue();
    breaksLines = !indent.is(Kind::None);
    if (breaksLines) {
      indentation = indent.is(Kind::String) ? indent.asText() : repeat(space, " ", indent.asInteger());
      comma = ",";
    }
    if (!separators.is(Kind::None)) {
      const Values pair = unpack(space, separators, 2);
      comma = pair[0].asText();
      colon = pair[1].asText();
    }
  }

  void writeValue(Value value, int depth) {
    checkValueDepth(depth);
    if (value.is(Kind::String))
      writeString(value.asText());
    else if (value.isListOrTuple() || value.is(Kind::Dict))
      writeCollection(value, depth);
    else
      write(scalarText(value));
  }

  TracedText text;

private:
  void write(std::string_view more) { space.append(text, more); }

  static std::string scalarText(Value value) {
    if (value.is(Kind::None))
      return "null";
    if (value.is(Kind::Boolean))
      return value.isTrue() ? "true" : "false";
    if (!value.isNumber())
      fail("cannot write ", value.describe(), " as JSON");
    const double number = value.asFloat();
    if (std::isinf(number))
      return number > 0 ? "Infinity" : "-Infinity";
    return std::isnan(number) ? "NaN" : numberText(value);
  }

  void breakLine(int depth) {
    if (!breaksLines)
      return;
    write("\n");
    for (int i = 0; i < depth; ++i)
      write(indentation);
  }

  void writeCollection(Value value, int depth) {
    const bool isDict = value.is(Kind::Dict);
    Values items = isDict ? viewOf(space, value, Kind::DictItems).items() : value.items();
    if (isDict && sorts)
      items = sortBy(space, items, iterate(space, value), false);
    write(isDict ? "{" : "[");
    for (const Value &item : items) {
      write(&item == items.data() ? "" : comma);
      breakLine(depth + 1);
      if (isDict) {
        const Value key = item.at(0);
        writeString(key.is(Kind::String) ? key.asText() : std::string_view(scalarText(key)));
        write(colon);
      }
      writeValue(isDict ? item.at(1) : item, depth + 1);
    }
    if (!items.empty())
      breakLine(depth);
    write(isDict ? "}" : "]");
  }

  void writeString(std::string_view string) {
    const auto needsEscape = [&](uint8_t byte) {
      return byte < ' ' || byte == '"' || byte == '\\' || (onlyAscii && byte > '~');
    };
    space.spendOnScan(string.size());
    write("\"");
    while (!string.empty()) {
      const size_t plain = std::ranges::find_if(string, needsEscape) - string.begin();
      write(string.substr(0, plain));
      string.remove_prefix(plain);
      if (const std::string_view character = firstCharacter(string); !character.empty())
        space.appendInPlaceOf(text, escapeOf(takeCharacter(string)), character);
    }
    write("\"");
  }

  static std::string escapeOf(char32_t code) {
    constexpr std::u32string_view kSpecial = U"\"\\\b\f\n\r\t";
    constexpr std::string_view kLetters = "\"\\bfnrt", kHex = "0123456789abcdef";
    if (const size_t index = kSpecial.find(code); index != kNowhere)
      return {'\\', kLetters[index]};
    if (code > 0xffff) // A pair of UTF-16 surrogates.
      return escapeOf(0xd800 + ((code - 0x10000) >> 10)) + escapeOf(0xdc00 + (code & 0x3ff));
    return {'\\', 'u', kHex[code >> 12], kHex[code >> 8 & 15], kHex[code >> 4 & 15], kHex[code & 15]};
  }

  Workspace &space;
  bool onlyAscii, sorts, breaksLines;
  std::string_view indentation, comma = ", ", colon = ": ";
};

} // namespace

Value fromJson(Workspace &space, const OrderedJson &json) { return importAt(space, json, 1); }

Value toJson(const Call &call) {
  JsonWriter writer(call);
  writer.writeValue(call.self, 0);
  return call.space.string(writer.text);
}

} // namespace mlac::jinja
