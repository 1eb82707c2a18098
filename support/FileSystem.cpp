#include "support/FileSystem.h"

#include "support/Environment.h"
#include "support/Error.h"

#include <cerrno>
#include <tuple>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace mlac {

namespace fs = std::filesystem;

std::vector<Path> followLinks(const Path &path) {
  constexpr size_t kMaxLinks = 40; // as in Linux
  std::vector<Path> names;
  std::error_code error;
  for (Path next = fs::absolute(path, error); names.size() <= kMaxLinks;) {
    const Path folder = fs::weakly_canonical(next.parent_path(), error);
    names.push_back(error ? next : folder / next.filename());
    const Path target = fs::read_symlink(names.back(), error);
    if (error || !placeIn("/proc", folder).empty())
      break;
    next = folder / target;
  }
  return names;
}

Path resolvedFolder(const Path &folder) {
  const Path resolved = fs::weakly_canonical(fs::absolute(folder));
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

Path placeIn(const Path &folder, const Path &path) {
  const Path place = path.lexically_normal().lexically_relative(folder);
  return place.empty() || *place.begin() == ".." ? Path() : place;
}

std::vector<Path> entriesOf(const Path &folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

void copyAccess(const Path &from, const Path &to, fs::perms added) {
  struct stat status = {};
  if (stat(from.c_str(), &status) != 0)
    return;
  // Only root may give a file away, but any member of a group may give it to that.
  if (chown(to.c_str(), status.st_uid, status.st_gid) != 0)
    std::ignore = chown(to.c_str(), static_cast<uid_t>(-1), status.st_gid);
  chmod(to.c_str(), (status.st_mode & ALLPERMS) | static_cast<mode_t>(added));
}

void flushToDisk(const Path &path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int cause = descriptor < 0 || fsync(descriptor) != 0 ? errno : 0;
  if (descriptor >= 0)
    close(descriptor);
  // Some file systems cannot flush a folder, and one may be writable without being readable.
  if (cause != 0 && cause != EINVAL && cause != EACCES)
    fail("cannot write ", path.string(), ": ", std::generic_category().message(cause));
}

Path userCacheFolder() {
  if (const Path own = environment("MLAC_CACHE_DIR"); !own.empty())
    return own;
  if (const Path caches = environment("XDG_CACHE_HOME"); !caches.empty())
    return caches / "mlac";
  const Path home = environment("HOME");
  return home.empty() ? home : home / ".cache/mlac";
}

} // namespace mlac
