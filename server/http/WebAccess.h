#pragma once

#include "server/http/Wire.h"

namespace mlac::serve {

/// Which web pages may use the server.
///
/// A browser lets any page send a request to this machine. It names the page in `Origin`. A page that has pointed its
/// own name at this machine needs no `Origin`, and shows in `Host`.
class WebAccess {
public:
  /// Each list has what `readAllowedOrigin` or `readAllowedHost` returned. Unless it `refusesStrangers`, other pages
  /// are merely not allowed to read their answers.
  WebAccess(std::vector<std::string> origins, std::vector<std::string> hosts, bool refusesStrangers)
      : origins(std::move(origins)), hosts(std::move(hosts)), refusesStrangers(refusesStrangers) {}

  /// Why the request is forbidden, if it is.
  std::optional<std::string> objection(const RequestHead &head) const;
  /// Adds the headers of CORS, where the request is from a page that is allowed.
  void permit(const RequestHead &head, HttpResponse &response) const;

private:
  bool allowsOrigin(const std::string &origin) const;

  std::vector<std::string> origins, hosts;
  bool refusesStrangers;
};

// What a user typed, as a browser would send it. None if it is no such thing. "*" stands for all.
std::optional<std::string> readAllowedOrigin(std::string_view text);
std::optional<std::string> readAllowedHost(std::string_view text);

} // namespace mlac::serve
