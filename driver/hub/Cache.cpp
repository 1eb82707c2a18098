#include "driver/hub/Cache.h"

#include "driver/hub/Names.h"
#include "support/Error.h"
#include "support/FileSystem.h"
#include "support/Units.h"

#include <cerrno>
#include <tuple>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace mlac::hub {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void failToWrite(const Path &path, const std::string &cause) {
  fail("cannot write ", path.string(), ": ", cause, ". HF_HOME moves the hub's cache to another folder");
}

/// Grants `rights` on a new entry to the group or to everybody, if they may write in its folder. The umask speaks of
/// the user's own files, and would shut the others out of a cache that was set up to be shared.
void share(const Path &entry, mode_t rights) {
  struct stat folder = {}, own = {};
  if (stat(entry.parent_path().c_str(), &folder) != 0 || lstat(entry.c_str(), &own) != 0 || S_ISLNK(own.st_mode))
    return;
  const mode_t sharers = (folder.st_mode & S_IWGRP ? S_IRWXG : 0) | (folder.st_mode & S_IWOTH ? S_IRWXO : 0);
  if (sharers == 0)
    return;
  std::ignore = lchown(entry.c_str(), static_cast<uid_t>(-1), folder.st_gid);
  const mode_t inherited = S_ISDIR(own.st_mode) ? folder.st_mode & (S_ISGID | S_ISVTX) : 0;
  chmod(entry.c_str(), (own.st_mode & ALLPERMS) | (rights & sharers) | inherited);
}

constexpr mode_t kReadable = 0444, kWritable = 0666;
constexpr int kOpenFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

std::string folderName(std::string repository) {
  return "models--" + repository.replace(repository.find('/'), 1, "--");
}

} // namespace

ModelCache::ModelCache(const Path &root, const std::string &repository)
    : home(root / folderName(repository)), locks(root / ".locks" / folderName(repository)),
      top(root.filename() == "hub" ? root.parent_path() : root) {}

void ModelCache::makeFolderOf(const Path &file) const {
  const Path folder = file.parent_path();
  std::error_code error;
  if (fs::is_directory(folder, error))
    return;
  if (const Path place = placeIn(top.lexically_normal(), folder); place.empty() || place == ".") {
    fs::create_directories(fs::absolute(folder), error);
  } else {
    makeFolderOf(folder);
    if (fs::create_directory(folder, error))
      share(folder, ACCESSPERMS);
  }
  if (error)
    failToWrite(folder, error.message());
}

std::optional<Path> ModelCache::findSnapshot(const std::string &revision) const {
  const Path reference = home / "refs" / revision;
  std::error_code ignored;
  const std::string commit =
      fs::is_regular_file(reference, ignored) ? std::string(trim(readFile(reference, 64 * kKiB))) : revision;
  if (isCommit(commit) && fs::is_directory(snapshot(commit), ignored))
    return snapshot(commit);
  return std::nullopt;
}

void ModelCache::recordRevision(const std::string &revision, const std::string &commit) const {
  // A cache that is up to date may be read-only.
  if (revision == commit || findSnapshot(revision) == snapshot(commit))
    return;
  const Path reference = home / "refs" / revision;
  makeFolderOf(reference);
  // In a folder with the sticky bit, another user's file may be written over but not replaced.
  if (sizeOnDisk(reference) == std::ssize(commit) && !fs::is_symlink(reference) &&
      (std::fstream(reference) << commit).flush())
    return;
  writeFile(reference, commit);
  share(reference, kWritable);
}

void ModelCache::link(const std::string &commit, const std::string &file, const std::string &blobName) const {
  const Path entry = snapshot(commit) / file;
  makeFolderOf(entry);
  const Path draft = entry.parent_path() / concat(".mlac-", getpid(), ".partial");
  std::error_code error;
  fs::remove(draft, error);
  fs::create_symlink(blob(blobName).lexically_relative(entry.parent_path()), draft, error);
  if (error) // on a file system without links, huggingface_hub too keeps the contents in the snapshot
    fs::copy_file(blob(blobName), draft, error);
  if (!error)
    fs::rename(draft, entry, error);
  if (error) {
    unlink(draft.c_str());
    failToWrite(entry, error.message());
  }
}

BlobLock::BlobLock(const ModelCache &cache, const std::string &blob) {
  const Path path = cache.lock(blob);
  try {
    cache.makeFolderOf(path);
  } catch (const Error &) { // the blob's own folder may be writable all the same
    return;
  }
  descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | kOpenFlags, kWritable);
  if (descriptor >= 0) {
    fchmod(descriptor, 0664); // as huggingface_hub does, whatever the umask
    share(path, kWritable);
  }
  // Only NFS needs a file to be writable to lock it.
  for (const int access : {O_RDWR, O_RDONLY})
    if (descriptor < 0)
      descriptor = open(path.c_str(), access | kOpenFlags);
}

BlobLock::~BlobLock() {
  if (descriptor >= 0)
    close(descriptor);
}

bool BlobLock::tryLock() const { return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

PartialBlob::PartialBlob(const ModelCache &cache, const std::string &blob) : path(cache.partialBlob(blob)) {
  cache.makeFolderOf(path);
  if (access(path.c_str(), W_OK) != 0) // what another user left cannot be resumed
    unlink(path.c_str());
  descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | kOpenFlags, kWritable);
  check(descriptor >= 0);
  share(path, kReadable);
  length = sizeOnDisk(path);
}

PartialBlob::~PartialBlob() { close(descriptor); }

void PartialBlob::check(bool succeeded) const {
  if (!succeeded)
    failToWrite(path, lastSystemError());
}

void PartialBlob::truncate(int64_t bytes) {
  check(bytes == length || ftruncate(descriptor, bytes) == 0);
  length = bytes;
}

void PartialBlob::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR)
      continue;
    check(count > 0);
    bytes.remove_prefix(count);
    length += count;
  }
}

void PartialBlob::renameTo(const Path &target) const {
  check(fdatasync(descriptor) == 0 && rename(path.c_str(), target.c_str()) == 0);
}

int64_t sizeOnDisk(const Path &path) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  return error ? 0 : static_cast<int64_t>(size);
}

} // namespace mlac::hub
