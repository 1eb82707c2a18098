#include "codegen/ArtifactWriter.h"

#include "runtime/support/Checksum.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <regex>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace mlac {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDraftPrefix = ".mlac-draft-";

std::vector<Path> entriesOf(const Path &folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

bool isPartOfArtifact(const Path &entry) {
  static const std::regex names(R"(manifest\.json|kernels|tokenizer|plan-\d+\.json|weights-\d+\.bin)");
  return std::regex_match(entry.filename().string(), names);
}

/// One whose manifest was lost still counts, if it holds nothing else of anyone's.
bool isArtifact(const Path &folder) {
  return Manifest::marks(folder) ||
         (fs::exists(folder / "plan-0.json") && std::ranges::all_of(entriesOf(folder), isPartOfArtifact));
}

/// Removes only what a compile writes. Anything else keeps the folder in place.
void removeArtifact(const Path &folder) {
  std::error_code ignored;
  for (const Path &entry : entriesOf(folder))
    if (isPartOfArtifact(entry))
      fs::remove_all(entry, ignored);
  fs::remove(folder, ignored);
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
        removeArtifact(entry);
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

ArtifactWriter::ArtifactWriter(const Path &destination) : destination(fs::weakly_canonical(fs::absolute(destination))) {
  if (!this->destination.has_filename())
    this->destination = this->destination.parent_path();
  const bool isFolder = fs::is_directory(this->destination);
  if (fs::exists(fs::symlink_status(this->destination)) &&
      !(isFolder && (fs::is_empty(this->destination) || isArtifact(this->destination))))
    fail(destination.string(), " exists and is not an artifact, so mlac will not replace it. Choose another -o");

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
}

ArtifactWriter::~ArtifactWriter() {
  try {
    removeArtifact(draft);
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the next compile here removes what is left
  }
  if (lock >= 0)
    close(lock);
}

void ArtifactWriter::add(const std::string &name, std::string_view bytes) {
  add({name}, std::ssize(bytes),
      [&](std::span<const File *const> files) { files.front()->write(0, std::as_bytes(std::span(bytes))); });
}

// Nothing is flushed to the disk: that would double the time of a large compile, and after a power cut the checksums
// show what was lost.
void ArtifactWriter::add(const std::vector<std::string> &names, int64_t bytes,
                         const std::function<void(std::span<const File *const>)> &fill) {
  std::vector<std::unique_ptr<File>> owners;
  std::vector<const File *> files;
  for (const std::string &name : names) {
    const Path path = draft / name;
    fs::create_directories(path.parent_path());
    // NOLINTNEXTLINE(modernize-make-unique): a File cannot be moved
    files.push_back(owners.emplace_back(new File(File::create(path))).get());
    files.back()->reserve(bytes);
  }
  fill(files);
  for (size_t index = 0; index < names.size(); ++index)
    contents.files[names[index]] = {bytes, checksumOf(*files[index])};
}

void ArtifactWriter::commit() {
  File::create(draft / kManifestName).write(0, std::as_bytes(std::span<const char>(contents.serialise())));
  swapIntoPlace(draft, destination);
  for (const Path &entry : entriesOf(draft))
    if (!isPartOfArtifact(entry))
      fs::rename(entry, destination / entry.filename());
}

} // namespace mlac
