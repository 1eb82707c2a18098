#include "server/Replies.h"

#include "runtime/schedule/Scheduler.h"

#include <random>

namespace mlac::serve {
namespace {

const char *typeOf(Status status) {
  if (status == Status::TooManyRequests)
    return "rate_limit_error";
  return status >= Status::InternalError ? "server_error" : "invalid_request_error";
}

Reply nullIfEmpty(const std::string &text) { return text.empty() ? Reply() : Reply(text); }

} // namespace

std::string serialise(const Reply &reply) {
  return reply.dump(-1, ' ', /*ensure_ascii=*/false, Reply::error_handler_t::replace);
}

std::string randomId(std::string_view prefix) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  thread_local std::mt19937_64 random((uint64_t{std::random_device()()} << 32) | std::random_device()());
  std::string id(prefix);
  for (int i = 0; i < 32; ++i)
    id += kDigits[random() % kDigits.size()];
  return id;
}

HttpResponse jsonResponse(const Reply &reply) { return writtenResponse(serialise(reply)); }

HttpResponse writtenResponse(Rope json) {
  return {Status::Ok, {{"Content-Type", "application/json"}}, std::move(json)};
}

HttpResponse eventStream() {
  // The last header keeps a proxy such as nginx from holding the events back.
  return {Status::Ok,
          {{"Content-Type", "text/event-stream; charset=utf-8"},
           {"Cache-Control", "no-cache"},
           {"X-Accel-Buffering", "no"}},
          {}};
}

Reply describeError(const ApiError &error) {
  return {{"error",
           {{"message", error.what()},
            {"type", typeOf(error.status)},
            {"param", nullIfEmpty(error.field)},
            {"code", nullIfEmpty(error.code)}}}};
}

HttpResponse errorResponse(const ApiError &error, const Reply &description) {
  HttpResponse response = jsonResponse(description);
  response.status = error.status;
  if (error.status == Status::Unauthorized)
    response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.status == Status::TooManyRequests)
    response.headers.emplace_back("Retry-After", "1");
  return response;
}

ApiError currentApiError() {
  try {
    throw;
  } catch (const ApiError &error) {
    return error;
  } catch (const QueueFull &error) {
    return {Status::TooManyRequests, error.what(), "", "queue_full"};
  } catch (const SchedulerClosed &error) {
    return {Status::Unavailable, error.what()};
  } catch (const Error &error) {
    return {Status::BadRequest, error.what()};
  } catch (const std::bad_alloc &) {
    return {Status::Unavailable, "the server is out of memory"};
  } catch (const std::exception &error) {
    return {Status::InternalError, error.what()};
  }
}

} // namespace mlac::serve
