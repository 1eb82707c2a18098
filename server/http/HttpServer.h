// HTTP/1.1 on Boost.Beast. One thread does all the reading and writing and never blocks, so a slow client costs only
// its socket. Each request that has arrived whole is answered on a thread of its own.
#pragma once

#include "server/http/Exchange.h"
#include "support/Units.h"

#include <memory>

namespace mlac::serve {

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000; ///< 0 picks a free one
  int64_t maxBodyBytes = 16 * kMiB;
  /// Of bodies that are still arriving and answers that are still unread. Past it, the largest holder is dropped.
  int64_t maxBufferedBytes = kGiB;
  int maxConnections = 8192;
  /// For a request's headers to arrive, and for any progress in reading its body or in writing its answer.
  int timeoutSeconds = 60;
  /// The web pages and the host names to serve beside this machine's own, as `WebAccess` takes them.
  std::vector<std::string> allowedOrigins, allowedHosts;
};

class HttpHandler {
public:
  virtual ~HttpHandler() = default;

  /// Whether a request needs a secret, which a stranger's web page does not have.
  virtual bool requiresKey() const = 0;

  // These two run on the sockets' thread, so they must be quick.
  /// May refuse a request before its body is read.
  virtual std::optional<HttpResponse> screen(const HttpRequest &head) = 0;
  /// Words a refusal by the server itself. `head` has as much as could be read.
  virtual HttpResponse refusal(const HttpRequest &head, Status status, const std::string &message) = 0;

  /// Must complete the exchange, unless the client has left.
  virtual void answer(HttpRequest request, Exchange &exchange) = 0;
};

class HttpServer {
public:
  /// Claims the port, so that a clash shows before any long work. Connections are refused until `listen`.
  explicit HttpServer(const HttpOptions &options);
  ~HttpServer();

  bool isLoopback() const;
  /// Returns the address, such as "http://127.0.0.1:8000".
  std::string listen();
  /// Serves until SIGTERM or SIGINT or the time of `stopAfter`, and then until the requests in hand are answered. A
  /// second signal ends the process at once.
  void run(HttpHandler &handler);
  /// From any thread. The earliest time holds.
  void stopAfter(Clock::duration delay);

private:
  class Listener;
  std::unique_ptr<Listener> listener;
};

} // namespace mlac::serve
