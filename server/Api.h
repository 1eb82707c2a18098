#pragma once

#include "server/Fields.h"
#include "server/LargeBodies.h"
#include "server/Metrics.h"
#include "server/generation/Generation.h"
#include "server/http/HttpServer.h"

namespace mlac::serve {

/// The routes. docs/reference/server.md describes them.
class Api : public HttpHandler {
public:
  /// An empty `key` admits everybody. `onDeviceFailure` may be called more than once, on any thread.
  Api(ServedModel model, Scheduler &scheduler, Reply tokenizerInfo, std::string key,
      std::function<void()> onDeviceFailure);

  bool requiresKey() const override { return !key.empty(); }
  std::optional<HttpResponse> screen(const HttpRequest &head) override;
  HttpResponse refusal(const HttpRequest &head, Status status, const std::string &message) override;
  void answer(HttpRequest request, Exchange &exchange) override;

private:
  /// Of a stream that has begun, it returns the end.
  HttpResponse route(HttpRequest &request, Exchange &exchange, RequestRecord &record);
  /// Parses the body, hands it to `read`, and frees it.
  template <class Read> auto readBody(HttpRequest &request, const Exchange &exchange, const Read &read);
  bool admits(const HttpRequest &request) const;
  std::optional<std::string> findFailure() const;
  void checkModelName(std::string_view name) const;
  Reply describeModel() const;
  /// Before its body has been read.
  HttpResponse turnAway(const HttpRequest &head, const ApiError &error);

  const ServedModel model;
  Scheduler &scheduler;
  const Reply tokenizerInfo;
  const std::string key;
  const std::function<void()> onDeviceFailure;
  const int64_t started;
  Metrics metrics;
  RequestLog log;
  LargeBodies largeBodies;
  Generator generator;
};

} // namespace mlac::serve
