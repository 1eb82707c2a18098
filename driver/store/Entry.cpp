#include "driver/store/Entry.h"

#include "runtime/artifact/Manifest.h"
#include "support/Checksum.h"
#include "support/Error.h"
#include "support/FileSystem.h"
#include "support/Json.h"

#include <iomanip>
#include <utility>

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace mlac::store {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, source, options, compiler, version, tuning, manifest)

namespace {

namespace fs = std::filesystem;

constexpr size_t kIdDigits = 12;
constexpr const char *kRecordFile = "record.json";

Path modelsFolder() {
  if (userCacheFolder().empty())
    fail("there is no folder for compiled models, since HOME is not set. Set MLAC_CACHE_DIR");
  return fs::absolute(userCacheFolder()) / "models";
}

bool isId(const std::string &name) {
  return name.size() == kIdDigits && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool isStillAt(int descriptor, const Path &path) {
  struct stat held = {}, named = {};
  return fstat(descriptor, &held) == 0 && stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

} // namespace

Entry::Lock::Lock(const Entry &entry, const std::function<void()> &beforeWaiting)
    : path(entry.folder.string() + ".lock") {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  bool hasWaited = false;
  do { // the last holder removes the file, and a lock on that one keeps nobody out
    file.reset(std::fopen(path.c_str(), "ae"));
    if (!file)
      fail("cannot write to ", path.parent_path().string(), ": ", error ? error.message() : lastSystemError(),
           ". MLAC_CACHE_DIR moves the cache to another folder");
    if (flock(descriptor(), LOCK_EX | LOCK_NB) == 0)
      continue;
    if (errno == EWOULDBLOCK && !std::exchange(hasWaited, true))
      beforeWaiting();
    if (TEMP_FAILURE_RETRY(flock(descriptor(), LOCK_EX)) != 0)
      fail("cannot lock ", path.string(), ": ", lastSystemError(),
           ". MLAC_CACHE_DIR moves the cache to another folder");
  } while (!isStillAt(descriptor(), path));
}

Entry::Lock::~Lock() { unlink(path.c_str()); }

Entry Entry::of(const Record &record, const std::string &host) {
  std::ostringstream key;
  key << std::quoted(record.source) << record.compiler << host;
  for (const std::string &option : record.options)
    key << std::quoted(option);
  return Entry(modelsFolder() / digestOf(key.str()).substr(0, kIdDigits));
}

std::set<Entry> Entry::all() {
  std::set<Entry> entries;
  for (const Path &folder : entriesOf(modelsFolder()))
    if (isId(folder.filename()) && fs::is_directory(fs::symlink_status(folder)) && Entry(folder).findRecord())
      entries.insert(Entry(folder));
  return entries;
}

int64_t Entry::bytes() const {
  int64_t total = 0;
  std::error_code vanished; // a compile may be at work in it
  for (fs::recursive_directory_iterator file(folder, vanished), end; file != end; file.increment(vanished))
    if (struct stat status = {}; lstat(file->path().c_str(), &status) == 0 && S_ISREG(status.st_mode))
      total += status.st_size;
  return total;
}

std::optional<Record> Entry::findRecord() const {
  try {
    return readJsonObject(folder / kRecordFile, kMiB).get<Record>();
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

std::optional<Record> Entry::findFinished() const {
  std::optional<Record> record = findRecord();
  try {
    if (!record || record->manifest != digestOfManifest())
      return std::nullopt;
    for (const auto &[name, expected] : Manifest::read(artifact()).files)
      if (std::cmp_not_equal(fs::file_size(artifact() / name), expected.bytes))
        return std::nullopt;
  } catch (const std::runtime_error &) { // something is missing
    return std::nullopt;
  }
  return record;
}

void Entry::begin(const Record &record) const {
  remove();
  fs::create_directory(folder);
  write(record);
}

void Entry::finish(Record record) const {
  // Or a power cut could leave a record that vouches for files of the right size and no contents.
  for (const fs::directory_entry &file : fs::recursive_directory_iterator(artifact()))
    flushToDisk(file.path());
  record.manifest = digestOfManifest();
  write(record);
}

void Entry::remove() const {
  fs::remove_all(artifact()); // first, so that the entry is still listed if this is interrupted
  fs::remove_all(folder);
}

std::string Entry::digestOfManifest() const { return checksumOf(File::open(artifact() / kManifestName)); }

void Entry::write(const Record &record) const {
  // A folder's name need not be UTF-8.
  writeFile(folder / kRecordFile, Json(record).dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

} // namespace mlac::store
