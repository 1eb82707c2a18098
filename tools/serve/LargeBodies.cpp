#include "tools/serve/LargeBodies.h"

#include "runtime/support/Units.h"
#include "tools/serve/ApiError.h"

#include <malloc.h>

namespace mlac::serve {

LargeBodies::Turn::Turn(LargeBodies &line, size_t bytes) {
  constexpr size_t kLargeBytes = 256 * kKiB, kMaxWaitingBytes = kGiB;
  if (bytes <= kLargeBytes)
    return;
  if (line.waitingBytes.fetch_add(bytes) < kMaxWaitingBytes)
    lock = std::unique_lock(line.mutex);
  line.waitingBytes -= bytes;
  if (!lock)
    throw ApiError(Status::TooManyRequests, "too many large requests are waiting to be read; try again shortly");
}

LargeBodies::Turn::~Turn() {
#ifdef __GLIBC__
  // Otherwise each thread's arena would keep the hundreds of megabytes that its largest body needed.
  if (lock)
    malloc_trim(0);
#endif
}

} // namespace mlac::serve
