#include "tools/run/TokenFile.h"

#include "runtime/support/Error.h"
#include "runtime/support/Json.h"
#include "runtime/support/Units.h"

#include <charconv>

namespace mlac {
namespace {

constexpr int64_t kMaxFileBytes = 64 * kMiB;

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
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
    const std::string_view word = rest.substr(0, rest.find_first_of(", \t\r\n"));
    const auto [end, error] = std::from_chars(word.begin(), word.end(), tokens.emplace_back());
    if (error == std::errc::result_out_of_range)
      fail(path.string(), ": token id ", word.substr(0, 40), " (number ", tokens.size(), ") is out of range");
    if (error != std::errc() || end != word.end())
      fail(path.string(), ": entry ", tokens.size(), ", ", excerpt(word), ", is not a token id");
    rest = trim(rest.substr(word.size()));
    if (rest.starts_with(','))
      rest = trim(rest.substr(1));
  }
  if (tokens.empty())
    fail(path.string(), " holds no token ids");
  return tokens;
}

} // namespace mlac
