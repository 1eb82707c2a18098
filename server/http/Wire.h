// HTTP/1.1 as bytes, by RFC 9112. Beast reads and writes them, and this is the only place that knows it.
#pragma once

#include "server/http/Message.h"
#include "support/Error.h"
#include "support/Units.h"

#include <memory>
#include <optional>

namespace mlac::serve {

constexpr size_t kMaxHeaderBytes = 32 * kKiB, kMaxUnparsedBytes = 2 * kMaxHeaderBytes;

/// After this, nothing more on the connection can be told apart from the request's body.
class MalformedRequest : public Error {
public:
  MalformedRequest(Status status, const std::string &message) : Error(message), status(status) {}

  Status status;
};

/// What a request's headers say to the server itself.
struct RequestHead {
  std::string host; ///< in lower case and without the port. Empty where the request names none
  std::optional<std::string> origin;
  bool isPreflight = false;
  std::string requestedHeaders; ///< by a preflight
  bool omitsBody = false, knowsChunks = false, keepAlive = false, expectsContinue = false;
};

/// Reads one request.
class RequestReader {
public:
  enum class Progress : uint8_t { NeedsMore, Head, Whole };

  explicit RequestReader(int64_t maxBodyBytes);
  ~RequestReader();

  /// Removes what it has read from `bytes`. It returns `Head` once, and `Whole` on a later call.
  Progress read(std::string &bytes);
  bool hasBegun() const;
  bool hasHead() const;
  size_t bodyBytes() const;

  /// After a MalformedRequest, it has what could be read.
  const RequestHead &head() const { return headers; }
  /// It has its body once it is `Whole`.
  HttpRequest &request() { return message; }

private:
  struct Parser;

  void readHead();

  const int64_t maxBodyBytes;
  std::unique_ptr<Parser> parser;
  RequestHead headers;
  HttpRequest message;
};

/// The host of `host` or `host:port`, in lower case. None if that is not what `authority` is.
std::optional<std::string> hostOf(std::string_view authority);

/// How a client learns where a response's body ends.
enum class Framing : uint8_t { Length, Chunks, Closing };

std::string encodeHead(const HttpResponse &response, Framing framing, bool keepAlive);
std::string encodeContinue();
/// Moves `bytes` to the end of `output`, as one chunk.
void appendChunk(Rope &bytes, Rope &output);
void appendLastChunk(Rope &output);

} // namespace mlac::serve
