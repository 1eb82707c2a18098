// An agent sends its whole conversation with every turn, and the library's parser would take longer over that than a
// GPU takes for the turn. So a quick reader goes first. It only ever accepts: whatever it is unsure of goes to the
// library, which alone refuses and words the errors.
#include "text/tokenizer/StrictOrderedJson.h"

#include "support/StrictJson.h"
#include "text/tokenizer/Utf8.h"

#include <algorithm>
#include <charconv>

namespace mlac {
namespace {

/// Each `read` returns false where it gives up.
class QuickReader {
public:
  QuickReader(std::string_view text, std::stop_token stop)
      : next(text.data()), end(next + text.size()), stop(std::move(stop)) {}

  bool readWhole(OrderedJson &value) { return readValue(value, 0) && value.is_object() && peek() == 0 && next == end; }

private:
  /// The next byte after any white space, or 0 at the end.
  char peek() {
    while (next != end && (*next == ' ' || *next == '\n' || *next == '\r' || *next == '\t'))
      ++next;
    return next == end ? '\0' : *next;
  }

  bool take(char expected) {
    const bool isThere = peek() == expected;
    next += isThere ? 1 : 0;
    return isThere;
  }

  bool readValue(OrderedJson &value, int depth) {
    if (take('"'))
      return readString((value = "").get_ref<std::string &>());
    if (take('['))
      return readList((value = OrderedJson::array()).get_ref<OrderedJson::array_t &>(), depth);
    if (!take('{'))
      return readScalar(value);
    JsonEntries entries;
    const bool isRead = readItems('}', depth, [&] {
      auto &[key, inner] = entries.emplace_back();
      return take('"') && readString(key) && take(':') && readValue(inner, depth + 1);
    });
    if (isRead)
      value = objectOf(std::move(entries));
    return isRead;
  }

  /// A prompt may be a hundred thousand ids, and moving a value is slow, so each is made in its final place.
  bool readList(OrderedJson::array_t &list, int depth) {
    const auto isAmongIds = [](char byte) { return (byte >= '0' && byte <= '9') || byte == ',' || byte == ' '; };
    if (const size_t commas = std::count(next, std::find_if_not(next, end, isAmongIds), ','); commas > 0)
      list.reserve(commas + 1);
    return readItems(']', depth, [&] {
      uint64_t count = 0;
      if (!readCount(count))
        return readValue(list.emplace_back(), depth + 1);
      list.emplace_back(count);
      return true;
    });
  }

  template <class ReadItem> bool readItems(char closing, int depth, const ReadItem &readItem) {
    if (depth == kMaxJsonDepth || ++containers > kMaxJsonContainers)
      return false;
    if (take(closing))
      return true;
    while (!stop.stop_requested() && readItem())
      if (!take(','))
        return take(closing);
    return false;
  }

  static bool isInScalar(char byte) {
    return (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') || byte == '-' || byte == '+' || byte == '.' ||
           byte == 'E';
  }

  /// A whole number without a sign. It takes nothing where there is none.
  bool readCount(uint64_t &count) {
    const bool startsWithZero = peek() == '0';
    const auto [after, error] = std::from_chars(next, end, count);
    if (error != std::errc() || (startsWithZero && after != next + 1) || (after != end && isInScalar(*after)))
      return false;
    next = after;
    return true;
  }

  /// Words, and numbers that are no ids, are few.
  bool readScalar(OrderedJson &value) {
    const char *start = std::exchange(next, std::find_if_not(next, end, isInScalar));
    value = OrderedJson::parse(start, next, nullptr, /*allow_exceptions=*/false);
    return !value.is_discarded();
  }

  /// From after the opening quote. Half of a surrogate pair is not UTF-8 either.
  bool readString(std::string &text) {
    const auto isPlain = [](char byte) { return static_cast<uint8_t>(byte) >= ' ' && byte != '"' && byte != '\\'; };
    while (true) {
      const char *start = std::exchange(next, std::find_if_not(next, end, isPlain));
      text.append(start, next);
      if (next == end)
        return false;
      if (const char byte = *next++; byte != '\\')
        return byte == '"' && !findInvalidUtf8(text);
      if (!readEscape(text))
        return false;
    }
  }

  /// From after the backslash.
  bool readEscape(std::string &text) {
    constexpr std::string_view kLetters = R"(n"\t/rbf)", kMeanings = "\n\"\\\t/\r\b\f";
    if (const size_t place = next == end ? std::string_view::npos : kLetters.find(*next); place < kLetters.size()) {
      text += kMeanings[place];
      ++next;
      return true;
    }
    uint16_t unit = 0, low = 0;
    if (!readCodeUnit(unit))
      return false;
    const bool isPair = unit >> 10 == 0xd800 >> 10;
    if (isPair) {
      if (next == end || *next != '\\')
        return false;
      ++next;
      if (!readCodeUnit(low) || low >> 10 != 0xdc00 >> 10)
        return false;
    }
    appendCharacter(text, isPair ? 0x10000 + ((unit & 0x3ff) << 10 | (low & 0x3ff)) : unit);
    return true;
  }

  /// Such as `u20ac`.
  bool readCodeUnit(uint16_t &unit) {
    constexpr int kLength = 5;
    if (end - next < kLength || *next != 'u' ||
        std::from_chars(next + 1, next + kLength, unit, 16).ptr != next + kLength)
      return false;
    next += kLength;
    return true;
  }

  const char *next, *end;
  std::stop_token stop;
  int64_t containers = 0;
};

} // namespace

OrderedJson parseStrictOrderedObject(std::string_view text, const std::string &origin, const std::stop_token &stop) {
  if (OrderedJson value; QuickReader(text, stop).readWhole(value))
    return value;
  parseStrictJsonObject(text, origin, stop);
  return parseOrdered(text);
}

} // namespace mlac
