#include "tools/run/TokenFile.h"

#include "support/Error.h"
#include "support/Json.h"
#include "support/Units.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

namespace mlac {
namespace {

constexpr int64_t kMaxFileBytes = 64 * kMiB;

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// Also as spreadsheets and numpy.savetxt write one: "5", 5.0 or 5e+00. But 5.000 could mean five thousand.
std::optional<double> parseWholeNumber(std::string_view word) {
  if (word.size() > 1 && word.starts_with('"') && word.ends_with('"'))
    word = word.substr(1, word.size() - 2);
  double number = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  if (error != std::errc() || end != word.end() || !std::isfinite(number) || number != std::floor(number) ||
      word.ends_with(".000"))
    return std::nullopt;
  return number;
}

} // namespace

std::vector<int> readTokenFile(const Path &path) {
  const std::string contents = readFile(path, kMaxFileBytes);
  std::string_view rest = contents;
  if (rest.starts_with("\xef\xbb\xbf"))
    rest.remove_prefix(3);
  for (rest = trim(rest); rest.starts_with('[') && rest.ends_with(']');)
    rest = trim(rest.substr(1, rest.size() - 2));

  std::vector<int> tokens;
  while (!rest.empty()) {
    const std::string_view word = rest.substr(0, rest.find_first_of(",; \t\r\n"));
    const std::optional<double> id = parseWholeNumber(word);
    if (!id)
      fail(path.string(), ": entry ", tokens.size() + 1, ", ", excerpt(word), ", is not a token id");
    if (std::abs(*id) > std::numeric_limits<int>::max())
      fail(path.string(), ": token id ", word.substr(0, 40), " (number ", tokens.size() + 1, ") is out of range");
    tokens.push_back(static_cast<int>(*id));
    rest = trim(rest.substr(word.size()));
    if (rest.starts_with(',') || rest.starts_with(';'))
      rest = trim(rest.substr(1));
  }
  if (tokens.empty())
    fail(path.string(), " holds no token ids");
  return tokens;
}

} // namespace mlac
