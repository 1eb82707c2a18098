#include "frontends/hub/Cache.h"

#include "frontends/hub/Names.h"
#include "runtime/support/Error.h"
#include "runtime/support/Units.h"

#include <cerrno>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace mlac::hub {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void failToWrite(const Path &path, const std::string &cause) {
  fail("cannot write ", path.string(), ": ", cause, ". HF_HOME moves the hub's cache to another folder");
}

void makeFolderOf(const Path &file) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  if (error)
    failToWrite(file.parent_path(), error.message());
}

std::string folderName(std::string repository) {
  return "models--" + repository.replace(repository.find('/'), 1, "--");
}

} // namespace

ModelCache::ModelCache(const Path &root, const std::string &repository)
    : home(root / folderName(repository)), locks(root / ".locks" / folderName(repository)) {}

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
  makeFolderOf(home / "refs" / revision);
  writeFile(home / "refs" / revision, commit);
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

CacheFile::CacheFile(Path location) : path(std::move(location)) {
  makeFolderOf(path);
  descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666);
  check(descriptor >= 0);
  length = sizeOnDisk(path);
}

CacheFile::~CacheFile() { close(descriptor); }

void CacheFile::check(bool succeeded) const {
  if (!succeeded)
    failToWrite(path, lastSystemError());
}

// Where the file system has no locks, the checksum still catches two writers.
bool CacheFile::tryLock() const { return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

void CacheFile::truncate(int64_t bytes) {
  check(bytes == length || ftruncate(descriptor, bytes) == 0);
  length = bytes;
}

void CacheFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR)
      continue;
    check(count > 0);
    bytes.remove_prefix(count);
    length += count;
  }
}

void CacheFile::renameTo(const Path &target) const {
  check(fdatasync(descriptor) == 0 && rename(path.c_str(), target.c_str()) == 0);
}

int64_t sizeOnDisk(const Path &path) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  return error ? 0 : static_cast<int64_t>(size);
}

} // namespace mlac::hub
