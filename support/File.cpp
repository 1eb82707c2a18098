#include "support/File.h"

#include "support/Error.h"
#include "support/FileSystem.h"
#include "support/Units.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

namespace mlac {

std::string lastSystemError() { return std::generic_category().message(errno); }

// O_NONBLOCK keeps a named pipe from stalling the open; on a regular file it has no effect.
File::File(Path path, int flags)
    : location(std::move(path)), descriptor(::open(location.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {
  if (descriptor < 0)
    fail("cannot open ", location.string(), ": ", lastSystemError());
  struct stat status = {};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor);
    fail(location.string(), " is not a regular file");
  }
}

File File::open(const Path &path) { return {path, O_RDONLY}; }
File File::create(const Path &path) { return {path, O_RDWR | O_CREAT | O_TRUNC}; }
File::~File() { close(descriptor); }

int64_t File::size() const {
  struct stat status = {};
  if (fstat(descriptor, &status) != 0)
    fail("cannot read ", location.string(), ": ", lastSystemError());
  return status.st_size;
}

void File::read(int64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t count = pread(descriptor, to.data(), to.size(), offset);
    if (count < 0 && errno == EINTR)
      continue;
    if (count <= 0)
      fail("cannot read ", location.string(), ": ", count == 0 ? "the file is cut short" : lastSystemError());
    to = to.subspan(count);
    offset += count;
  }
}

void File::write(int64_t offset, std::span<const std::byte> from) const {
  while (!from.empty()) {
    const ssize_t count = pwrite(descriptor, from.data(), from.size(), offset);
    if (count < 0 && errno == EINTR)
      continue;
    if (count <= 0)
      fail("cannot write ", location.string(), ": ", lastSystemError());
    from = from.subspan(count);
    offset += count;
  }
}

void File::reserve(int64_t bytes) const {
  if (bytes == 0 || fallocate(descriptor, 0, 0, bytes) == 0)
    return;
  if (errno != EOPNOTSUPP || ftruncate(descriptor, bytes) != 0)
    fail("cannot make room for ", formatBytes(bytes), " in ", location.string(), ": ", lastSystemError());
}

std::string readFile(const Path &path, int64_t limit) {
  // Opening standard input anew would rewind a file, and fail for a socket or for another user's pipe.
  const bool isInput = path == "/dev/stdin";
  const std::unique_ptr<FILE, int (*)(FILE *)> opened(isInput ? nullptr : std::fopen(path.c_str(), "re"), std::fclose);
  if (!isInput && !opened)
    fail("cannot open ", path.string(), ": ", lastSystemError());
  pollfd source = {isInput ? STDIN_FILENO : fileno(opened.get()), POLLIN, 0};
  std::string contents;
  std::array<char, 1 << 16> piece = {};
  while (const ssize_t count = read(source.fd, piece.data(), piece.size())) {
    if (count > 0)
      contents.append(piece.data(), count);
    else if (errno == EAGAIN) // the parent process has made it non-blocking
      poll(&source, 1, -1);
    else if (errno != EINTR)
      fail("cannot read ", path.string(), ": ", lastSystemError());
    if (std::ssize(contents) > limit)
      fail(path.string(), " is larger than the limit of ", formatBytes(limit));
  }
  return contents;
}

OutputFile::OutputFile(Path path) : path(std::move(path)) {
  static std::atomic<int> drafts = 0;
  const Path target = followLinks(this->path).back();
  std::error_code ignored;
  const auto status = std::filesystem::symlink_status(target, ignored);
  if (!std::filesystem::exists(status) || std::filesystem::is_regular_file(status))
    draft = target.parent_path() / concat(".mlac-", getpid(), "-", drafts++, ".partial");
  // Standard output may be a log that the shell has opened for appending.
  stream.open(draft.empty() ? target : draft, std::ios::binary | (draft.empty() ? std::ios::app : std::ios::trunc));
  check(stream.good());
  if (!draft.empty())
    copyAccess(target, draft);
}

OutputFile::~OutputFile() {
  if (!draft.empty())
    unlink(draft.c_str());
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded)
    fail("cannot write ", path.string(), ": ", lastSystemError());
}

void OutputFile::append(std::string_view bytes) { check(stream.write(bytes.data(), std::ssize(bytes)).good()); }

void OutputFile::commit() {
  stream.close();
  check(stream.good());
  if (draft.empty())
    return;
  const Path target = followLinks(path).back();
  if (access(target.c_str(), F_OK) == 0)
    flushToDisk(draft);
  check(rename(draft.c_str(), target.c_str()) == 0);
  draft.clear();
}

void writeFile(const Path &path, std::string_view contents) {
  OutputFile file(path);
  file.append(contents);
  file.commit();
}

} // namespace mlac
