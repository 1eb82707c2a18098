#pragma once

#include "server/http/Message.h"

#include <mutex>
#include <optional>
#include <set>

namespace mlac::serve {

struct Usage {
  int64_t promptTokens = 0, cachedTokens = 0, completionTokens = 0;
};

/// What became of a request.
struct RequestRecord {
  Clock::time_point arrival;
  Status status = Status::Ok; ///< of a stream that failed: that of its error event
  bool isStreaming = false, wasAbandoned = false;
  Usage usage = {};
  std::optional<Clock::time_point> firstToken = {};
};

/// Lines on standard error, which have none of a request's text. Any thread may call any member, and none waits for
/// a reader that has fallen behind: the line is dropped.
class RequestLog {
public:
  void add(const HttpRequest &request, const RequestRecord &record);
  /// Says that a field is ignored, the first time that it comes. Returns false once it will name no more.
  bool nameIgnoredField(std::string_view name);

private:
  void write(const std::string &line);

  std::mutex mutex;
  std::set<std::string> namedFields;
};

} // namespace mlac::serve
