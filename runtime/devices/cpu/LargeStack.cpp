#include "runtime/devices/cpu/LargeStack.h"

#include "support/Units.h"

#include <memory>

#include <pthread.h>
#include <ucontext.h>

namespace mlac {
namespace {

constexpr size_t kStackBytes = 2 * kMiB;

/// 0 where the system does not tell.
size_t ownStackBytes() {
  pthread_attr_t attributes;
  size_t bytes = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstacksize(&attributes, &bytes);
    pthread_attr_destroy(&attributes);
  }
  return bytes;
}

} // namespace

void withLargeStack(const std::function<void()> &work) {
  thread_local const std::unique_ptr<char[]> kLent =
      ownStackBytes() >= kStackBytes ? nullptr : std::make_unique_for_overwrite<char[]>(kStackBytes);
  if (!kLent)
    return work();

  thread_local const std::function<void()> *pending = nullptr; // makecontext passes only integers
  pending = &work;
  ucontext_t caller;
  ucontext_t callee;
  getcontext(&callee);
  callee.uc_stack.ss_sp = kLent.get();
  callee.uc_stack.ss_size = kStackBytes;
  callee.uc_link = &caller;
  makecontext(&callee, [] { (*pending)(); }, 0);
  swapcontext(&caller, &callee);
  pending = nullptr;
}

} // namespace mlac
