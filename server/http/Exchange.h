#pragma once

#include "server/http/Message.h"

#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>

namespace mlac::serve {

/// Carries one answer from the thread that makes it to the thread that owns the socket. Neither waits for the other.
class Exchange {
public:
  struct Output {
    std::optional<HttpResponse> start; ///< where it is not `last` too, more of the body follows
    Rope more;
    bool last = false;
  };

  /// `announce` is called, on the answering thread, when there is something new to `collect`.
  explicit Exchange(std::function<void()> announce) : announce(std::move(announce)) {}

  // The answering side.
  void respond(HttpResponse whole);
  void beginStream(HttpResponse start);
  void stream(Rope bytes, bool last);
  /// Its stop is requested when the client has left.
  std::stop_token abandonment() const { return abandoned.get_token(); }
  bool isAbandoned() const { return abandoned.stop_requested(); }

  // The socket's side.
  Output collect();
  void abandon();

private:
  template <class Change> void publish(const Change &change);

  const std::function<void()> announce;
  std::mutex mutex;
  Output pending;
  bool announced = false;
  std::stop_source abandoned;
};

} // namespace mlac::serve
