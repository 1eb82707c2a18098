#include "tools/serve/http/Exchange.h"

namespace mlac::serve {

template <class Change> void Exchange::publish(const Change &change) {
  {
    const std::scoped_lock lock(mutex);
    if (abandoned)
      return;
    change();
    if (std::exchange(announced, true))
      return;
  }
  announce();
}

void Exchange::respond(HttpResponse whole) {
  publish([&] { pending = {std::move(whole), "", true}; });
}

void Exchange::beginStream(HttpResponse start) {
  publish([&] { pending.start = std::move(start); });
}

void Exchange::stream(std::string_view bytes, bool last) {
  publish([&] {
    pending.more += bytes;
    pending.last = last;
  });
}

void Exchange::whenAbandoned(std::function<void()> action) {
  {
    const std::scoped_lock lock(mutex);
    if (!abandoned) {
      onAbandoned = std::move(action);
      return;
    }
  }
  action();
}

bool Exchange::isAbandoned() const {
  const std::scoped_lock lock(mutex);
  return abandoned;
}

Exchange::Output Exchange::collect() {
  const std::scoped_lock lock(mutex);
  announced = false;
  return std::exchange(pending, {});
}

void Exchange::abandon() {
  std::function<void()> action;
  {
    const std::scoped_lock lock(mutex);
    abandoned = true;
    action.swap(onAbandoned);
  }
  if (action)
    action();
}

} // namespace mlac::serve
