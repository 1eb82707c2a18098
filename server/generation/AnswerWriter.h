#pragma once

#include "server/Replies.h"
#include "server/RequestLog.h"
#include "server/generation/Choice.h"

namespace mlac::serve {

/// Writes one request's answer in an API's format. Each function returns the next bytes of the response's body. For
/// a whole answer it gets the same pieces as for a stream, and only `close` returns anything.
class AnswerWriter {
public:
  virtual ~AnswerWriter() = default;

  virtual Rope open() { return {}; }
  virtual Rope add(int choice, Piece piece) = 0;
  virtual Rope close(const Usage &usage) = 0;

  // Only for a stream.
  /// Shows a client that the work goes on, while it has had nothing for a while.
  virtual Rope keepAlive() { return {}; }
  /// In place of `close`.
  virtual Rope closeWith(const ApiError &error) = 0;
};

/// The id of an answer's call number `index`. `prefix` is the API's, unless the model reads meaning in its ids.
inline std::string callId(const GenerationRequest &request, std::string_view prefix, std::string_view tool, int index) {
  return request.syntax.calls->namesCallsById ? numberedCallId(tool, request.earlierCalls + index) : randomId(prefix);
}

} // namespace mlac::serve
