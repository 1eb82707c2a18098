#include "support/MappedFile.h"

#include "support/Error.h"

#include <atomic>
#include <csignal>

#include <sys/mman.h>
#include <sys/stat.h>

namespace mlac {

/// An entry in the list that the handler of SIGBUS walks. A handler can take no lock, so entries are used again, and
/// never freed.
struct MappedFile::Watch {
  std::atomic<std::byte *> start = nullptr; ///< null in a spare entry
  std::atomic<size_t> size = 0;
  std::atomic<bool> hasFaulted = false;
  Watch *next = nullptr;

  static inline std::atomic<Watch *> first = nullptr;
  static inline struct sigaction earlierHandler = {};

  static Watch *add(void *address, size_t size) {
    static std::mutex adding;
    const std::scoped_lock lock(adding);
    if (!first) {
      struct sigaction action = {};
      action.sa_sigaction = handleFault;
      action.sa_flags = SA_SIGINFO | SA_ONSTACK;
      sigaction(SIGBUS, &action, &earlierHandler);
    }
    Watch *watch = first;
    while (watch && watch->start)
      watch = watch->next;
    if (!watch)
      first = watch = new Watch{.next = first};
    watch->hasFaulted = false;
    watch->size = size;
    watch->start = static_cast<std::byte *>(address);
    return watch;
  }

  static void handleFault(int signal, siginfo_t *fault, void *context) {
    const auto *at = static_cast<const std::byte *>(fault->si_addr);
    for (Watch *watch = first; watch; watch = watch->next)
      if (std::byte *start = watch->start; start && start <= at && at < start + watch->size) {
        watch->hasFaulted = true;
        if (mmap(start, watch->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
          return;
      }
    // The fault is that of the program around mlac.
    if ((earlierHandler.sa_flags & SA_SIGINFO) != 0)
      return earlierHandler.sa_sigaction(signal, fault, context);
    sigaction(signal, &earlierHandler, nullptr);
    raise(signal);
  }
};

MappedFile::MappedFile(const Path &path) : file(File::open(path)), times(readTimes()), size(file.size()) {
  if (size == 0)
    return;
  address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor, 0);
  if (address == MAP_FAILED)
    fail("cannot map ", path.string(), ": ", lastSystemError());
  watch = Watch::add(address, size);
}

MappedFile::~MappedFile() {
  if (!watch)
    return;
  watch->start = nullptr;
  munmap(address, size);
}

MappedFile::Times MappedFile::readTimes() const {
  struct stat status = {};
  if (fstat(file.descriptor, &status) != 0)
    fail("cannot read ", file.path().string(), ": ", lastSystemError());
  const auto nanoseconds = [](const timespec &time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return {nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

// A writer sets the times before its bytes show.
void MappedFile::checkUnchanged(const std::function<bool()> &isIntact) const {
  const std::scoped_lock lock(mutex);
  if (const Times now = readTimes(); !hasChanged && (now.touched != times.touched || now.written != times.written)) {
    hasChanged = isIntact ? !isIntact() : now.written != times.written;
    times = now;
  }
  if (hasChanged)
    fail(file.path().string(), " was written to while it was in use. Start again once it is whole. To replace such a "
                               "file safely, use mv and not cp");
  if (watch && watch->hasFaulted)
    fail(file.path().string(), " can no longer be read. Check its disk, and start again");
}

} // namespace mlac
