#include "server/LargeBodies.h"

#include "server/ApiError.h"
#include "support/Units.h"

#include <malloc.h>
#include <numeric>

namespace mlac::serve {

LargeBodies::Turn::Turn(LargeBodies &line, size_t bytes, const std::stop_token &stop) {
  constexpr size_t kLargeBytes = 256 * kKiB, kMaxWaitingBytes = kGiB;
  if (bytes <= kLargeBytes)
    return;
  std::unique_lock lock(line.mutex);
  if (!line.sizes.empty() && std::reduce(std::next(line.sizes.begin()), line.sizes.end()) >= kMaxWaitingBytes)
    throw ApiError(Status::TooManyRequests, "too many large requests are waiting to be read; try again shortly");
  const auto place = line.sizes.insert(line.sizes.end(), bytes);
  if (!line.moved.wait(lock, stop, [&] { return place == line.sizes.begin(); })) {
    line.sizes.erase(place);
    fail("the client has left");
  }
  this->line = &line;
}

LargeBodies::Turn::~Turn() {
  if (!line)
    return;
#ifdef __GLIBC__
  // Otherwise each thread's arena would keep the hundreds of megabytes that its largest body needed.
  malloc_trim(0);
#endif
  const std::scoped_lock lock(line->mutex);
  line->sizes.pop_front();
  line->moved.notify_all();
}

} // namespace mlac::serve
