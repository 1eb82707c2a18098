#pragma once

#include "support/File.h"

#include <functional>
#include <mutex>

namespace mlac {

/// A file's contents, read where they lie in the page cache. Another program may write over the file, as `cp` does.
/// The bytes then change, or read as zeros where they would raise SIGBUS, and `checkUnchanged` throws.
class MappedFile {
public:
  explicit MappedFile(const Path &path);
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte *>(address), size}; }

  /// Vouches for all that was read before, mostly with one system call, and on any thread. Once the file has been
  /// touched in any way, `isIntact` decides. Without it, the time of the last write does.
  void checkUnchanged(const std::function<bool()> &isIntact = nullptr) const;

private:
  struct Watch;

  /// In nanoseconds. `cp -p` sets the first back, but nothing can the second.
  struct Times {
    int64_t written, touched;
  };
  Times readTimes() const;

  File file;
  mutable std::mutex mutex;
  mutable Times times;
  mutable bool hasChanged = false;
  size_t size;
  void *address = nullptr;
  Watch *watch = nullptr;
};

} // namespace mlac
