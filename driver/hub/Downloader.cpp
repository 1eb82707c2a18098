#include "driver/hub/Downloader.h"

#include "driver/hub/Digest.h"
#include "support/Units.h"

#include <algorithm>
#include <utility>

namespace mlac::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kChecking = "Checking the cache";
constexpr int64_t kMaxTextBytes = 256 * kMiB;
/// Keeps the sum of any number of announced sizes within 64 bits.
constexpr int64_t kMaxModelBytes = kGiB * kGiB;

bool hasWrongSize(const Path &path, const RemoteFile &file) { return file.size && sizeOnDisk(path) != *file.size; }

[[noreturn]] void refuseAltered(const Path &entry) {
  fail(entry.string(), " has changed since it was downloaded. Delete it, and compile again with the hub in reach. If "
                       "the change is yours, name its folder in place of the model");
}

/// Damage leaves a file's size as it is, and an edit seldom does.
void allowOnlyEdit(const Path &entry, std::optional<int64_t> soundSize, const Status &status) {
  if (!soundSize || *soundSize == sizeOnDisk(entry))
    refuseAltered(entry);
  status.note(concat("warning: ", entry.string(),
                     " differs from the hub's, and is used as it is. Delete it to download it again"));
}

} // namespace

void Status::start(std::string_view newTask, int64_t newTotal) {
  task = newTask;
  total = std::max<int64_t>(newTotal, 1);
  done = 0;
}

void Status::advance(int64_t newDone) {
  done = std::min(newDone, total - 1); // the last file's checksum is still to come
  tick();
}

void Status::advanceByPiece() { advance(done + kDigestPieceBytes); }

void Status::note(const std::string &line) const {
  finish();
  request.note(line);
}

bool Downloader::isLinked(const RemoteFile &file) const {
  const Path entry = snapshot() / file.name;
  std::error_code ignored;
  if (!fs::is_regular_file(entry, ignored))
    return false;
  // A plain file server has no commits, so a new version of a file shows only in its blob's name.
  const Path target = fs::read_symlink(entry, ignored);
  return target.parent_path().filename() != "blobs" || target.filename() == file.blob;
}

bool Downloader::isIntact(const Path &path, const RemoteFile &file) const {
  return fs::is_regular_file(path) && !hasWrongSize(path, file) && isUnaltered(path, file.blob, [&] { status.tick(); });
}

bool Downloader::fetchText(const std::string &name) {
  const std::optional<RemoteFile> file = remote.find(name);
  if (!file)
    return false;
  const auto checkSize = [&](int64_t bytes) {
    if (bytes > kMaxTextBytes)
      throw HubFailure(concat("it is larger than the limit of ", formatBytes(kMaxTextBytes)));
  };
  if (!isLinked(*file))
    fetch(*file, [&](int64_t bytes) { checkSize(std::max(bytes, file->size.value_or(0))); });
  else if (!isIntact(snapshot() / name, *file))
    allowOnlyEdit(snapshot() / name, file->size ? file->size : recordedSize(file->blob), status);
  return true;
}

std::set<std::string> Downloader::dropCached(std::vector<RemoteFile> &files) {
  int64_t total = 0;
  for (const RemoteFile &file : files)
    total += sizeOnDisk(snapshot() / file.name);
  status.finish();
  status.start(kChecking, total);
  std::set<std::string> damaged;
  std::erase_if(files, [&](const RemoteFile &file) {
    if (!isLinked(file))
      return false;
    const Path entry = snapshot() / file.name;
    if (!hasWrongSize(entry, file) && isUnaltered(entry, file.blob, [&] { status.advanceByPiece(); }))
      return true;
    if (!hasWrongSize(entry, file) && !fs::is_symlink(entry)) // perhaps the only copy of the user's own weights
      refuseAltered(entry);
    status.note(concat("warning: ", entry.string(), " differs from the hub's, and is downloaded again"));
    damaged.insert(file.blob);
    return false;
  });
  return damaged;
}

void Downloader::fetchWeights(std::vector<RemoteFile> files) {
  const std::set<std::string> damaged = dropCached(files);
  int64_t total = 0;
  int64_t missing = 0;
  for (const RemoteFile &file : files) {
    const int64_t size = std::min(file.size.value_or(0), kMaxModelBytes - total);
    const int64_t present = std::max(damaged.contains(file.blob) ? 0 : sizeOnDisk(cache.blob(file.blob)),
                                     sizeOnDisk(cache.partialBlob(file.blob)));
    total += size;
    missing += std::max<int64_t>(size - present, 0);
  }
  if (missing > 0) {
    checkSpace(missing);
    status.note(concat("Downloading ", formatBytes(missing), " of weights to ", cache.folder().string()));
  }
  if (std::ranges::any_of(files, [](const RemoteFile &file) { return !file.hasChecksum; }))
    status.note(concat("warning: ", http.hubAddress(), " gives no checksums, so damaged weights would go unnoticed"));

  status.finish();
  status.start("Downloading", total);
  int64_t done = 0;
  for (const RemoteFile &file : files) {
    fetch(file, [&](int64_t bytes) { status.advance(done + bytes); });
    done += file.size.value_or(0);
  }
}

void Downloader::checkSpace(int64_t bytes) const {
  std::error_code error;
  const auto available = fs::space(cache.folder(), error).available;
  if (!error && std::cmp_less(available, bytes))
    fail("the weights need ", formatBytes(bytes), " more in ", cache.folder().string(), ", where only ",
         formatBytes(static_cast<int64_t>(available)), " are free. Make room, or set HF_HOME to a folder that has it");
}

void Downloader::fetch(const RemoteFile &file, const std::function<void(int64_t)> &onSize) {
  const BlobLock lock(cache, file.blob);
  if (!lock.tryLock())
    status.note("Waiting for another program that is downloading " + file.name);
  while (!lock.tryLock()) {
    onSize(sizeOnDisk(cache.partialBlob(file.blob)));
    http.wait(Seconds(0.1));
  }
  try {
    if (!isIntact(cache.blob(file.blob), file))
      downloadBlob(file, onSize);
  } catch (const HubFailure &failure) {
    const bool isKept = sizeOnDisk(cache.partialBlob(file.blob)) > 0;
    throw HubFailure(concat(file.name, ": ", failure.what(), isKept ? ". The same command resumes the download" : ""));
  }
  cache.link(remote.commit(), file.name, file.blob);
}

void Downloader::downloadBlob(const RemoteFile &file, const std::function<void(int64_t)> &onSize) {
  const Path path = cache.partialBlob(file.blob);
  PartialBlob partial(cache, file.blob);
  const auto write = [&](int64_t offset, std::string_view piece) {
    partial.truncate(offset);
    partial.append(piece);
    onSize(partial.size());
  };
  // The first try may build on the damaged remains of an earlier run, so a mismatch earns one more, from the start.
  for (int tries = 0; tries < 2; ++tries) {
    onSize(partial.size());
    if (!file.size || partial.size() < *file.size)
      remote.download(file, partial.size(), write);
    if (!hasWrongSize(path, file) && (!file.hasChecksum || matchesChecksum(path, file.blob, [&] { status.tick(); }))) {
      partial.renameTo(cache.blob(file.blob));
      recordAsSound(cache.blob(file.blob), file.blob);
      return;
    }
    partial.truncate(0);
  }
  fs::remove(path);
  throw HubFailure(concat("what ", http.hubAddress(), " sent does not match the checksum ", file.blob,
                          ", and was discarded. Try again later, or set HF_ENDPOINT to another server"));
}

void checkSnapshot(const Path &snapshot, bool withWeights, Status &status) {
  std::map<Path, std::string> blobs;
  int64_t total = 0;
  for (const Path &entry : fs::recursive_directory_iterator(snapshot)) {
    std::error_code ignored;
    const Path target = fs::read_symlink(entry, ignored), kind = entry.extension();
    const bool isRead = kind == ".json" || kind == ".jinja" || (kind == ".safetensors" && withWeights);
    if (isRead && target.parent_path().filename() == "blobs" && fs::is_regular_file(entry, ignored)) {
      blobs[entry] = target.filename();
      total += sizeOnDisk(entry);
    }
  }
  status.finish();
  status.start(kChecking, total);
  for (const auto &[entry, blob] : blobs)
    if (!isUnaltered(entry, blob, [&] { status.advanceByPiece(); }))
      allowOnlyEdit(entry, entry.extension() == ".safetensors" ? std::nullopt : recordedSize(blob), status);
  status.finish();
}

} // namespace mlac::hub
