// HTTP through libcurl. Redirects are followed here and not by libcurl, so that one place decides who sees the token.
#pragma once

#include "driver/hub/Settings.h"
#include "support/Error.h"

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace mlac::hub {

/// The network or the server did not give what was asked. An error of the disk, or an interruption, is not one.
class HubFailure : public Error {
public:
  explicit HubFailure(const std::string &message, bool mayPass = false, Seconds pause = {})
      : Error(message), mayPass(mayPass), pause(pause) {}

  bool mayPass;  // so that another try is worthwhile
  Seconds pause; // that the server asks for before it
};

struct Response {
  /// Empty where the header is missing. `name` is in lowercase.
  std::string header(const std::string &name) const;
  std::optional<int64_t> number(const std::string &name) const;
  bool succeeded() const { return status / 100 == 2; }

  int status = 0;
  std::map<std::string, std::string> headers;
};

struct HttpRequest {
  std::string path; // after the endpoint
  Seconds timeout;  // of silence
  bool isHead = false;
  int64_t firstByte = 0;
  /// Gets each piece of a successful response's body. False ends the transfer, which is no failure.
  std::function<bool(const Response &, std::string_view piece)> receive = [](auto &, auto) { return false; };
  /// Sees each redirect. False makes it the final response.
  std::function<bool(const Response &, bool leavesHub)> follow = [](auto &, auto) { return true; };
};

class Http {
public:
  /// `tick` is called several times a second while waiting, and may throw.
  Http(Connection connection, std::function<void()> tick);

  /// The last response, whatever its status. Throws a HubFailure where there is none, or its body is cut short.
  Response send(const HttpRequest &request);
  void wait(Seconds time) const;

  const Connection &connection() const { return settings; }
  /// The endpoint as a message may show it: without a user name or a password.
  const std::string &hubAddress() const { return hubOrigin; }

private:
  Connection settings;
  std::function<void()> tick;
  std::string hubOrigin;
  /// One handle for every request keeps the connections open.
  std::unique_ptr<void, void (*)(void *)> handle;
};

} // namespace mlac::hub
