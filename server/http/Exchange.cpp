#include "server/http/Exchange.h"

#include <utility>

namespace mlac::serve {

template <class Change> void Exchange::publish(const Change &change) {
  {
    const std::scoped_lock lock(mutex);
    if (isAbandoned())
      return;
    change();
    if (std::exchange(announced, true))
      return;
  }
  announce();
}

void Exchange::respond(HttpResponse whole) {
  publish([&] { pending = {std::move(whole), {}, true}; });
}

void Exchange::beginStream(HttpResponse start) {
  publish([&] { pending.start = std::move(start); });
}

void Exchange::stream(Rope bytes, bool last) {
  publish([&] {
    pending.more.splice(bytes);
    pending.last = last;
  });
}

Exchange::Output Exchange::collect() {
  const std::scoped_lock lock(mutex);
  announced = false;
  return std::exchange(pending, {});
}

void Exchange::abandon() { abandoned.request_stop(); }

} // namespace mlac::serve
