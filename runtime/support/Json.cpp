#include "runtime/support/Json.h"

#include "runtime/support/Error.h"

namespace mlac {
namespace {

/// Copying and printing a value recurse, so the depth is bounded before one is built.
bool nestsTooDeeply(std::string_view text) {
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    if (text[i] == '"')
      inString = !inString;
    else if (inString)
      i += text[i] == '\\' ? 1 : 0;
    else if (text.substr(i, 2) == "/*")
      i = std::min(text.find("*/", i + 2), text.size()) + 1;
    else if (text.substr(i, 2) == "//")
      i = std::min(text.find_first_of("\r\n", i), text.size());
    else if (text[i] == '[' || text[i] == '{')
      ++depth;
    else if (text[i] == ']' || text[i] == '}')
      --depth;
  }
  return depth > kMaxJsonDepth;
}

} // namespace

Json parseJsonObject(std::string_view text, const std::string &origin) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    fail(origin, " is in UTF-16; save it as UTF-8");
  if (nestsTooDeeply(text))
    fail(origin, " nests deeper than the limit of ", kMaxJsonDepth, " levels");
  Json value;
  try {
    value = Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception &error) {
    const std::string_view message = error.what(); // "[json.exception.parse_error.101] parse error at line ..."
    fail(origin, " is not valid JSON: ", message.substr(message.find(' ') + 1, 300));
  }
  if (!value.is_object())
    fail(origin, " must hold a JSON object, not ", excerpt(value));
  return value;
}

Json readJsonObject(const Path &path, int64_t byteLimit) {
  return parseJsonObject(readFile(path, byteLimit), path.string());
}

std::string excerpt(const Json &value) {
  constexpr size_t kLength = 80;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() > kLength ? text.substr(0, kLength) + "..." : text;
}

} // namespace mlac
