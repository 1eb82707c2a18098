#pragma once

#include "tools/serve/http/Message.h"

#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

namespace mlac::serve {

/// Carries one answer from the thread that makes it to the thread that owns the socket. Neither waits for the other.
class Exchange {
public:
  struct Output {
    std::optional<HttpResponse> start; ///< where it is not `last` too, more of the body follows
    std::string more;
    bool last = false;
  };

  /// `announce` is called, on the answering thread, when there is something new to `collect`.
  explicit Exchange(std::function<void()> announce) : announce(std::move(announce)) {}

  // The answering side.
  void respond(HttpResponse whole);
  void beginStream(HttpResponse start);
  void stream(std::string_view bytes, bool last);
  /// `action` runs when the client has left, which may be at once, and on either thread.
  void whenAbandoned(std::function<void()> action);
  bool isAbandoned() const;

  // The socket's side.
  Output collect();
  void abandon();

private:
  template <class Change> void publish(const Change &change);

  const std::function<void()> announce;
  mutable std::mutex mutex;
  Output pending;
  bool announced = false, abandoned = false;
  std::function<void()> onAbandoned;
};

} // namespace mlac::serve
