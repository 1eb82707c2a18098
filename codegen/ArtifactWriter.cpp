#include "codegen/ArtifactWriter.h"

#include "support/Checksum.h"
#include "support/Error.h"
#include "support/FileSystem.h"

#include <algorithm>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace mlac {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

constexpr std::string_view kDraftPrefix = ".mlac-draft-";
/// A draft's first file, which becomes its manifest. After the swap the draft's name is the earlier artifact's, so only
/// this shows that nothing in the folder is the user's.
constexpr std::string_view kUnfinishedManifest = ".mlac-manifest.partial";

fs::file_status statusOf(const Path &path) {
  std::error_code absent;
  return fs::symlink_status(path, absent);
}

bool isTaken(const Path &path) { return fs::exists(statusOf(path)); }
bool isRealFolder(const Path &path) { return fs::is_directory(statusOf(path)); }

/// Whether `name` is one of `files`, or a folder of one.
bool leadsTo(const Names &files, const Path &name) {
  return std::ranges::any_of(files, [&](const Path &file) { return !placeIn(name, file).empty(); });
}

/// Removes `files` but the manifest, and the folders that they leave empty. It follows no link.
void removeListed(const Path &root, const Path &folder, const Names &files) {
  std::error_code ignored;
  fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add, ignored);
  for (const Path &entry : entriesOf(folder))
    if (const Path name = placeIn(root, entry); name != kManifestName && leadsTo(files, name)) {
      if (isRealFolder(entry))
        removeListed(root, entry, files);
      if (files.contains(name) || !fs::is_regular_file(statusOf(entry)))
        fs::remove(entry, ignored);
    }
}

/// Moves what is in `from` to `to`, into its folders where both have one. It replaces nothing.
void moveEntries(const Path &from, const Path &to) {
  std::error_code ignored;
  for (const Path &entry : entriesOf(from))
    if (const Path target = to / entry.filename(); !isTaken(target)) {
      fs::rename(entry, target, ignored);
    } else if (isRealFolder(entry) && isRealFolder(target)) {
      moveEntries(entry, target);
      fs::remove(entry, ignored);
    }
}

/// Any file of the user's keeps the folder in place, and goes to `heir` if there is one.
void removeDraft(const Path &draft, const Path &heir = {}) {
  std::error_code ignored;
  if (isTaken(draft / kUnfinishedManifest)) {
    fs::remove_all(draft, ignored);
    return;
  }
  if (const std::optional<Manifest> manifest = Manifest::find(draft)) {
    removeListed(draft, draft, manifest->names());
    fs::remove(draft / kManifestName, ignored);
  }
  if (!heir.empty())
    moveEntries(draft, heir);
  fs::remove(draft, ignored);
}

/// -1 where another process holds the lock.
int lockFolder(const Path &folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0)
    return descriptor;
  close(descriptor);
  return -1;
}

/// A killed compile leaves its draft behind. An empty one may be about to be locked, and takes no room.
void removeAbandonedDrafts(const Path &parent) {
  for (const Path &entry : entriesOf(parent))
    if (entry.filename().string().starts_with(kDraftPrefix) && !entriesOf(entry).empty())
      if (const int lock = lockFolder(entry); lock >= 0) {
        removeDraft(entry);
        close(lock);
      }
}

/// Afterwards `draft` names what was at `destination`, if anything.
void swapIntoPlace(const Path &draft, const Path &destination) {
  if (rename(draft.c_str(), destination.c_str()) == 0 ||
      renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, destination.c_str(), RENAME_EXCHANGE) == 0)
    return;
  if (errno != EINVAL && errno != ENOSYS)
    fail("cannot put the artifact at ", destination.string(), ": ", lastSystemError());
  // Some network file systems cannot exchange. If the process dies between these, the earlier artifact is `aside`.
  const Path aside = concat(destination.string(), ".replaced-", getpid());
  fs::rename(destination, aside);
  fs::rename(draft, destination);
  fs::rename(aside, draft);
}

} // namespace

ArtifactWriter::ArtifactWriter(const Path &destination, bool hasWeights)
    : destination(resolvedFolder(destination)), hasWeights(hasWeights) {
  inspectDestination();
  const Path parent = this->destination.parent_path();
  std::error_code error;
  fs::create_directories(parent, error);
  removeAbandonedDrafts(parent);
  for (int attempt = 0; !error && draft.empty(); ++attempt)
    if (const Path candidate = parent / concat(kDraftPrefix, getpid(), "-", attempt);
        fs::create_directory(candidate, error))
      draft = candidate;
  if (error)
    fail("cannot write to ", parent.string(), ": ", error.message());
  lock = lockFolder(draft);
  copyAccess(this->destination, draft, fs::perms::owner_all); // private weights are never open to others meanwhile
  File::create(draft / kUnfinishedManifest);
}

ArtifactWriter::~ArtifactWriter() {
  try {
    if (!draft.empty())
      removeDraft(draft);
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the next compile here removes what is left
  }
  if (lock >= 0)
    close(lock);
}

void ArtifactWriter::inspectDestination() {
  const std::optional<Manifest> found = Manifest::find(destination);
  earlier = found ? found->names() : Names();
  if (const std::optional<std::string> version = Manifest::unknownVersionIn(destination))
    fail(destination.string(), " is an artifact of format version ", *version, ", and this mlac reads versions 1 to ",
         kArtifactVersion, ", so it will not replace it. Upgrade mlac, choose another -o, or remove it yourself");
  const auto isExpected = [&](const Path &entry) { return expected.contains(entry.filename()); };
  if (!found && isTaken(destination) &&
      !(isRealFolder(destination) && std::ranges::all_of(fs::directory_iterator(destination), isExpected)))
    fail(destination.string(), " exists and is not an artifact",
         isRealFolder(destination) && isTaken(destination / kManifestName) ? " whose manifest can be read" : "",
         ", so mlac will not replace it. Choose another -o, or remove it yourself");

  const auto hasItsWeights = [&](const Manifest::Rank &rank) {
    return rank.weights && isTaken(destination / *rank.weights);
  };
  if (found && !hasWeights && std::ranges::any_of(found->ranks, hasItsWeights))
    fail(destination.string(), " has weights, and this compile has none to put in their place. Name the checkpoint's "
                               "folder, add --weights, or choose another -o");
}

void ArtifactWriter::checkNameIsFree(const Path &name) const {
  Path place;
  for (const Path &part : name) {
    place /= part;
    if (isRealFolder(destination / place) && place != name)
      continue;
    if (isTaken(destination / place) && (isRealFolder(destination / place) || !leadsTo(earlier, place)))
      fail((destination / place).string(),
           " is no part of the earlier artifact, and the new one needs its name. Move it, or choose another -o");
    return;
  }
}

Path ArtifactWriter::predecessorOf(const Path &name) const {
  if (earlier.contains(name) && isTaken(destination / name))
    return destination / name;
  const auto alike = std::ranges::find_if(earlier, [&](const Path &file) {
    return file.parent_path() == name.parent_path() && file.extension() == name.extension();
  });
  return destination / (alike == earlier.end() ? kManifestName : *alike);
}

void ArtifactWriter::expect(const Path &output) {
  const std::scoped_lock guard(expecting);
  if (const Path place = placeIn(destination, followLinks(output).back()); !place.empty())
    expected.insert(*place.begin());
}

void ArtifactWriter::add(const std::string &name, std::string_view bytes) {
  add({name}, std::ssize(bytes),
      [&](std::span<const File *const> files) { files.front()->write(0, std::as_bytes(std::span(bytes))); });
}

void ArtifactWriter::add(const std::vector<std::string> &names, int64_t bytes,
                         const std::function<void(std::span<const File *const>)> &fill) {
  std::vector<std::unique_ptr<File>> owners;
  std::vector<const File *> files;
  for (const std::string &name : names) {
    if (!earlier.empty())
      checkNameIsFree(name);
    const Path path = draft / name;
    if (fs::create_directories(path.parent_path()))
      copyAccess((destination / name).parent_path(), path.parent_path(), fs::perms::owner_all);
    // NOLINTNEXTLINE(modernize-make-unique): a File cannot be moved
    files.push_back(owners.emplace_back(new File(File::create(path))).get());
    copyAccess(predecessorOf(name), path);
    files.back()->reserve(bytes);
  }
  fill(files);
  for (size_t index = 0; index < names.size(); ++index)
    contents.files[names[index]] = {bytes, checksumOf(*files[index])};
}

const Path &ArtifactWriter::preview() {
  writeFile(draft / kManifestName, contents.serialise());
  return draft;
}

void ArtifactWriter::commit() {
  File::create(draft / kUnfinishedManifest).write(0, std::as_bytes(std::span<const char>(contents.serialise())));
  copyAccess(destination / kManifestName, draft / kUnfinishedManifest);
  flushToDisk(draft / kUnfinishedManifest);
  fs::rename(draft / kUnfinishedManifest, draft / kManifestName);

  // Waiting for the disk can double the time of a large compile. A first artifact puts nothing at stake, and after a
  // power cut its checksums show what was lost.
  inspectDestination();
  if (!earlier.empty()) {
    for (const fs::directory_entry &entry : fs::recursive_directory_iterator(draft))
      flushToDisk(entry);
    flushToDisk(draft);
    inspectDestination();
  }

  std::map<Path, fs::perms> folderModes; // which may forbid moving the user's files in, and so come last
  for (const std::string &name : contents.names()) {
    checkNameIsFree(name);
    if (const Path folder = (destination / name).parent_path(); fs::is_directory(folder))
      folderModes[folder] = fs::status(folder).permissions();
  }
  swapIntoPlace(draft, destination);
  const Path replaced = std::exchange(draft, {});
  flushToDisk(destination.parent_path());
  removeDraft(replaced, destination);
  std::error_code ignored;
  for (const auto &[folder, mode] : folderModes)
    fs::permissions(folder, mode, ignored);
  if (isTaken(replaced))
    fail("the artifact is written, but some of the files that were in ", destination.string(), " are left in ",
         replaced.string());
}

} // namespace mlac
