// Requests and responses as the routes see them, with no trace of the HTTP library.
#pragma once

#include "server/http/Rope.h"

#include <chrono>
#include <string>
#include <utility>
#include <vector>

namespace mlac::serve {

using Clock = std::chrono::steady_clock;

enum class Status : int {
  Ok = 200,
  BadRequest = 400,
  Unauthorized = 401,
  Forbidden = 403,
  NotFound = 404,
  MethodNotAllowed = 405,
  RequestTimeout = 408,
  ContentTooLarge = 413,
  TooManyRequests = 429,
  HeadersTooLarge = 431,
  InternalError = 500,
  NotImplemented = 501,
  Unavailable = 503
};

struct HttpRequest {
  std::string method;                ///< HEAD appears as GET
  std::string path;                  ///< without its query, and with %-escapes decoded
  std::string authorization, apiKey; ///< the headers `Authorization` and `X-Api-Key`
  std::string body;
  Clock::time_point arrival;
};

using Headers = std::vector<std::pair<std::string, std::string>>;

struct HttpResponse {
  Status status = Status::Ok;
  Headers headers;
  Rope body;
};

} // namespace mlac::serve
