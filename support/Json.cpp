#include "support/Json.h"

#include "support/Error.h"
#include "support/PythonJson.h"

#include <array>
#include <cmath>
#include <limits>

namespace mlac {
namespace {

struct Literal {
  std::string_view name;
  double value;
};
constexpr std::array<Literal, 3> kPythonLiterals = {{{"-Infinity", -std::numeric_limits<double>::infinity()},
                                                     {"Infinity", std::numeric_limits<double>::infinity()},
                                                     {"NaN", std::numeric_limits<double>::quiet_NaN()}}};

/// Calls `visit` with the offset of each byte that is in no string and no comment.
template <class Visit> void forEachBareByte(std::string_view text, const Visit &visit) {
  bool inString = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"')
      inString = !inString;
    else if (inString)
      i += text[i] == '\\' ? 1 : 0;
    else if (text.substr(i, 2) == "/*")
      i = std::min(text.find("*/", i + 2), text.size()) + 1;
    else if (text.substr(i, 2) == "//")
      i = std::min(text.find_first_of("\r\n", i), text.size());
    else
      visit(i);
  }
}

/// Copying and printing a value recurse, so the depth is bounded before one is built.
bool nestsTooDeeply(std::string_view text) {
  int64_t depth = 0, deepest = 0;
  forEachBareByte(text, [&](size_t i) {
    if (text[i] == '[' || text[i] == '{')
      deepest = std::max(deepest, ++depth);
    else if (text[i] == ']' || text[i] == '}')
      --depth;
  });
  return deepest > kMaxJsonDepth;
}

/// The text with a digit in place of each of Python's literals: `first` for the first of them, and so on. Spaces keep
/// the digit apart from its neighbours, and the columns in errors right.
std::string withDigitsForLiterals(std::string_view text, char first) {
  std::string result(text);
  forEachBareByte(text, [&](size_t i) {
    for (size_t index = 0; index < kPythonLiterals.size(); ++index)
      if (const std::string_view name = kPythonLiterals[index].name; result.compare(i, name.size(), name) == 0) {
        result.replace(i, name.size(), name.size(), ' ');
        result[i + 1] = static_cast<char>(first + index);
      }
  });
  return result;
}

/// `value` was parsed with digits from 0 and `other` with digits from 1, so they differ just where a literal stood.
void restoreLiterals(Json &value, const Json &other) {
  if (value.is_structured()) {
    auto counterpart = other.begin();
    for (Json &part : value)
      restoreLiterals(part, *counterpart++);
  } else if (value != other) {
    value = kPythonLiterals.at(value.get<size_t>()).value;
  }
}

constexpr size_t kExcerptLength = 80;

std::string quotedStart(const std::string &text) {
  constexpr size_t kLongestCharacter = 4;
  return Json(text.substr(0, kExcerptLength + kLongestCharacter))
      .dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

/// Appends the value, but stops soon after `text` is longer than an excerpt.
void spell(const Json &value, std::string &text) {
  if (value.is_structured()) {
    text += value.is_object() ? '{' : '[';
    for (auto part = value.begin(); part != value.end() && text.size() <= kExcerptLength; ++part) {
      text += part == value.begin() ? "" : ",";
      text += value.is_object() ? quotedStart(part.key()) + ":" : "";
      spell(*part, text);
    }
    text += value.is_object() ? '}' : ']';
  } else if (value.is_string()) {
    text += quotedStart(value.get_ref<const std::string &>());
  } else if (value.is_number_float() && !std::isfinite(value.get<double>())) { // nlohmann would write null
    text += std::isnan(value.get<double>()) ? "NaN" : value < 0 ? "-Infinity" : "Infinity";
  } else {
    text += value.dump();
  }
}

} // namespace

void refuseUtf16(std::string_view text, const std::string &origin) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    fail(origin, " is in UTF-16; save it as UTF-8");
}

void refuseInvalidJson(const Json::exception &error, const std::string &origin) {
  const std::string_view message = error.what(); // "[json.exception.parse_error.101] parse error at line ..."
  fail(origin, " is not valid JSON: ", message.substr(message.find(' ') + 1, 300));
}

void refuseDeepJson(const std::string &origin) {
  fail(origin, " nests deeper than the limit of ", kMaxJsonDepth, " levels");
}

void refuseNonObject(const Json &value, const std::string &origin) {
  fail(origin, " must hold a JSON object, not ", excerpt(value));
}

Json parseJsonObject(std::string_view text, const std::string &origin) {
  refuseUtf16(text, origin);
  if (nestsTooDeeply(text))
    refuseDeepJson(origin);
  Json value;
  try {
    value = Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception &error) {
    refuseInvalidJson(error, origin);
  }
  if (!value.is_object())
    refuseNonObject(value, origin);
  return value;
}

Json parsePythonJsonObject(std::string_view text, const std::string &origin) {
  const std::string plain = withDigitsForLiterals(text, '0');
  Json value = parseJsonObject(plain, origin);
  if (plain != text)
    restoreLiterals(value, parseJsonObject(withDigitsForLiterals(text, '1'), origin));
  return value;
}

Json readJsonObject(const Path &path, int64_t byteLimit) {
  return parseJsonObject(readFile(path, byteLimit), path.string());
}

std::string excerpt(const Json &value) {
  std::string text;
  spell(value, text);
  return text.size() > kExcerptLength ? text.substr(0, kExcerptLength) + "..." : text;
}

} // namespace mlac
