#include "server/http/WebAccess.h"

#include <algorithm>
#include <arpa/inet.h>
#include <array>

namespace mlac::serve {
namespace {

/// Only a program on this machine can give its pages one of these. Any site can make a page whose origin is "null".
constexpr std::array<std::string_view, 9> kApplicationSchemes = {
    "app", "capacitor", "file", "ionic", "tauri", "vscode", "vscode-file", "vscode-webview", "wails"};

struct Origin {
  std::string scheme, host, port;

  bool isWeb() const { return scheme == "http" || scheme == "https"; }
  std::string spelling() const {
    const bool isUsualPort = (scheme == "http" && port == ":80") || (scheme == "https" && port == ":443");
    return scheme + "://" + host + (isUsualPort ? "" : port);
  }
};

std::optional<Origin> parseOrigin(std::string_view text) {
  const size_t schemeLength = text.find("://");
  if (schemeLength == std::string_view::npos)
    return std::nullopt;
  const std::string_view authority = text.substr(schemeLength + 3);
  // A scheme's characters are among a name's.
  const std::optional<std::string> scheme = hostOf(text.substr(0, schemeLength)), host = hostOf(authority);
  if (!scheme || scheme->empty() || !host)
    return std::nullopt;
  return Origin{*scheme, *host, std::string(authority.substr(host->size()))};
}

/// Whether no DNS server has a say in what `host` stands for, and that is this machine.
bool isLocal(std::string host) {
  if (in_addr address = {}; inet_pton(AF_INET, host.c_str(), &address) == 1)
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET || address.s_addr == INADDR_ANY;
  if (host.ends_with('.'))
    host.pop_back();
  return host == "localhost" || host.ends_with(".localhost") || host == "[::1]";
}

bool names(const std::vector<std::string> &allowed, const std::string &name) {
  return std::ranges::any_of(allowed, [&](const std::string &each) { return each == name || each == "*"; });
}

} // namespace

bool WebAccess::allowsOrigin(const std::string &origin) const {
  const std::optional<Origin> parts = parseOrigin(origin);
  if (!parts)
    return names(origins, origin);
  return names(origins, parts->spelling()) ||
         (parts->isWeb() ? isLocal(parts->host) : std::ranges::count(kApplicationSchemes, parts->scheme) > 0);
}

std::optional<std::string> WebAccess::objection(const RequestHead &head) const {
  if (refusesStrangers && !head.host.empty() && !isLocal(head.host) && !names(hosts, head.host))
    return concat("the host ", head.host, " is not served; start the server with --allow-host for it, or with a key");
  if ((refusesStrangers || head.isPreflight) && head.origin && !allowsOrigin(*head.origin))
    return concat("pages from ", *head.origin, " are not served; start the server with --allow-origin for them");
  return std::nullopt;
}

void WebAccess::permit(const RequestHead &head, HttpResponse &response) const {
  if (!head.origin || !allowsOrigin(*head.origin))
    return;
  Headers &headers = response.headers;
  headers.insert(headers.end(), {{"Access-Control-Allow-Origin", *head.origin},
                                 {"Access-Control-Expose-Headers", "Retry-After"},
                                 {"Vary", "Origin"}});
  if (head.isPreflight)
    headers.insert(headers.end(), {{"Access-Control-Allow-Methods", "GET, POST"},
                                   {"Access-Control-Allow-Headers", head.requestedHeaders},
                                   {"Access-Control-Allow-Private-Network", "true"},
                                   {"Access-Control-Max-Age", "600"}});
}

std::optional<std::string> readAllowedOrigin(std::string_view text) {
  if (text == "*" || text == "null")
    return std::string(text);
  if (text.ends_with('/') && !text.ends_with("://")) // as an address bar shows it
    text.remove_suffix(1);
  const std::optional<Origin> origin = parseOrigin(text);
  if (!origin || (origin->isWeb() && origin->host.empty()) || text.find('*') != std::string_view::npos)
    return std::nullopt;
  return origin->spelling();
}

std::optional<std::string> readAllowedHost(std::string_view text) {
  if (text.empty() || text.starts_with(':') || (text != "*" && text.find('*') != std::string_view::npos))
    return std::nullopt;
  return hostOf(text);
}

} // namespace mlac::serve
