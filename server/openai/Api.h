#pragma once

#include "server/LargeBodies.h"
#include "server/Metrics.h"
#include "server/http/HttpServer.h"
#include "server/openai/CompletionRequest.h"
#include "server/openai/Responses.h"

namespace mlac::serve {

/// The routes. docs/reference/server.md describes them.
class Api : public HttpHandler {
public:
  /// An empty `key` admits everybody. `onDeviceFailure` may be called more than once, on any thread.
  Api(ServedModel model, Scheduler &scheduler, Reply tokenizerInfo, std::string key,
      std::function<void()> onDeviceFailure);

  bool requiresKey() const override { return !key.empty(); }
  std::optional<HttpResponse> screen(const HttpRequest &head) override;
  HttpResponse refusal(Status status, const std::string &message) override;
  void answer(HttpRequest request, Exchange &exchange) override;

private:
  /// None where it has answered through the exchange.
  std::optional<HttpResponse> route(HttpRequest &request, Exchange &exchange);
  /// Parses the body, hands it to `read`, and frees it.
  template <class Read> auto readBody(HttpRequest &request, const Exchange &exchange, const Read &read);
  bool admits(const HttpRequest &request) const;
  std::optional<std::string> findFailure() const;
  void checkModelName(std::string_view name) const;
  Reply describeModel() const;
  HttpResponse counted(HttpResponse response);

  const ServedModel model;
  Scheduler &scheduler;
  const Reply tokenizerInfo;
  const std::string key;
  const std::function<void()> onDeviceFailure;
  const int64_t started;
  Metrics metrics;
  LargeBodies largeBodies;
};

} // namespace mlac::serve
