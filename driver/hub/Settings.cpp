#include "driver/hub/Settings.h"

#include "driver/hub/Names.h"
#include "support/Environment.h"
#include "support/Error.h"
#include "support/Units.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <optional>
#include <regex>

#include <pwd.h>

namespace mlac::hub {
namespace {

Path homeFolder() {
  if (environment("HOME").empty())
    fail("HOME is not set, so there is no place for the hub's cache. Set HF_HOME to a folder");
  return environment("HOME");
}

// NOLINTBEGIN(concurrency-mt-unsafe): mlac never changes its environment, and asks for no user elsewhere
std::string withHomeExpanded(const std::string &path) {
  if (!path.starts_with('~'))
    return path;
  const size_t end = std::min(path.find('/'), path.size());
  if (end == 1)
    return homeFolder().string() + path.substr(end);
  const passwd *user = getpwnam(path.substr(1, end - 1).c_str());
  return user ? user->pw_dir + path.substr(end) : path;
}

/// A file of variables, such as Docker's or systemd's, leaves "~", $NAME and ${NAME} for the program to expand. As in
/// huggingface_hub, a name that is not set stays as it is written.
Path expanded(const std::string &path) {
  if (path.size() > PATH_MAX)
    fail("a path for the hub's files is longer than the limit of ", PATH_MAX, " bytes: ", path.substr(0, 40), "...");
  static const std::regex variable(R"(\$(?:(\w+)|\{([^}]*)\}))");
  std::string done, rest = withHomeExpanded(path);
  for (std::smatch match; std::regex_search(rest, match, variable); rest = match.suffix().str()) {
    const char *value = std::getenv((match.str(1) + match.str(2)).c_str());
    done += match.prefix().str() + (value ? value : match.str());
  }
  return done + rest;
}
// NOLINTEND(concurrency-mt-unsafe)

std::optional<Path> pathIn(const char *variable) {
  const std::string value = environment(variable);
  return value.empty() ? std::nullopt : std::optional(expanded(value));
}

Path hubHome() {
  if (const auto folder = pathIn("HF_HOME"))
    return *folder;
  const auto caches = pathIn("XDG_CACHE_HOME");
  return (caches ? *caches : homeFolder() / ".cache") / "huggingface";
}

bool isOn(const char *variable) {
  const std::string value = lowercase(environment(variable));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

Seconds secondsIn(const char *variable, double fallback) {
  const std::string value = environment(variable);
  double seconds = fallback;
  const char *end = value.data() + value.size();
  if (!value.empty() && (std::from_chars(value.data(), end, seconds).ptr != end || !(seconds > 0)))
    fail(variable, " is ", value, ", and must be a positive number of seconds");
  return Seconds(seconds);
}

std::string checkedToken(std::string_view text, const std::string &origin) {
  const std::string_view token = trim(text);
  // A line break would let the token write headers of its own.
  if (std::ranges::any_of(token, [](unsigned char letter) { return letter < ' ' || letter > '~'; }))
    fail("the token in ", origin, " holds a control character or one outside ASCII. Copy it again from the hub");
  return std::string(token);
}

std::string readToken() {
  if (isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
    return "";
  for (const char *variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})
    if (std::string token = checkedToken(environment(variable), variable); !token.empty())
      return token;
  std::optional<Path> file = pathIn("HF_TOKEN_PATH");
  if (!file && (pathIn("HF_HOME") || pathIn("XDG_CACHE_HOME") || pathIn("HOME")))
    file = expanded(hubHome() / "token");
  std::error_code ignored;
  return file && std::filesystem::exists(*file, ignored) ? checkedToken(readFile(*file, 64 * kKiB), *file) : "";
}

std::string readEndpoint() {
  std::string endpoint(trim(environment("HF_ENDPOINT"), " /"));
  if (endpoint.empty())
    return "https://huggingface.co";
  if (!lowercase(endpoint).starts_with("https://") && !lowercase(endpoint).starts_with("http://"))
    fail("HF_ENDPOINT must be an address that starts with https:// or http://");
  return endpoint;
}

} // namespace

Path cacheFolder() {
  for (const char *variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"})
    if (const auto folder = pathIn(variable))
      return *folder;
  return expanded(hubHome() / "hub"); // a second time, as huggingface_hub does
}

bool isOffline() { return isOn(environment("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE"); }

Connection Connection::fromEnvironment() {
  return {readEndpoint(), readToken(), secondsIn("HF_HUB_ETAG_TIMEOUT", 10), secondsIn("HF_HUB_DOWNLOAD_TIMEOUT", 30)};
}

} // namespace mlac::hub
