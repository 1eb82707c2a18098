// One compiled model in the cache folder:
//
//   models/ID/artifact       what mlac-compile wrote, and replaces atomically
//   models/ID/record.json    what that was made from, with the digest of its manifest
//   models/ID.lock           held, with flock, by whoever changes the entry
//
// The ID stands for the source's name, the options, the compiler and the host. So a new version of the source takes
// the place of the old one.
#pragma once

#include "support/File.h"

#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <vector>

namespace mlac::store {

struct Record {
  std::string source;
  std::vector<std::string> options; ///< as mlac-compile got them
  std::string compiler;
  std::string version = {}, tuning = {};
  std::string manifest = {}; ///< empty until the compile has ended
};

class Entry {
public:
  class Lock {
  public:
    /// Calls `beforeWaiting` if another process has the lock. It may throw.
    Lock(const Entry &entry, const std::function<void()> &beforeWaiting);
    Lock(const Lock &) = delete;
    Lock &operator=(const Lock &) = delete;
    ~Lock();

    int descriptor() const { return fileno(file.get()); }

  private:
    Path path;
    std::unique_ptr<FILE, int (*)(FILE *)> file{nullptr, std::fclose};
  };

  static Entry of(const Record &record, const std::string &host);
  /// Nothing else in the folder is listed, and so nothing else can be removed.
  static std::set<Entry> all();

  auto operator<=>(const Entry &) const = default;

  std::string id() const { return folder.filename(); }
  Path artifact() const { return folder / "artifact"; }
  int64_t bytes() const;

  std::optional<Record> findRecord() const;
  /// Only if the record speaks of this very artifact, and each of its files has its size.
  std::optional<Record> findFinished() const;

  // These need the lock.
  /// Empties the entry, and leaves a record by which it can be listed if the compile is killed.
  void begin(const Record &record) const;
  void finish(Record record) const;
  void remove() const;

private:
  explicit Entry(Path folder) : folder(std::move(folder)) {}
  std::string digestOfManifest() const;
  void write(const Record &record) const;

  Path folder;
};

} // namespace mlac::store
