// One model's part of the cache, laid out as huggingface_hub does it:
//
//   models--OWNER--NAME/blobs/CHECKSUM              a file's contents; CHECKSUM.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE       a relative link to a blob
//   models--OWNER--NAME/refs/REVISION               the commit of a branch or a tag
//   .locks/models--OWNER--NAME/CHECKSUM.lock        held, with flock, by whoever downloads that blob
#pragma once

#include "support/File.h"

#include <optional>
#include <string>

namespace mlac::hub {

class ModelCache {
public:
  ModelCache(const Path &root, const std::string &repository);

  const Path &folder() const { return home; }
  Path snapshot(const std::string &commit) const { return home / "snapshots" / commit; }
  Path blob(const std::string &name) const { return home / "blobs" / name; }
  Path partialBlob(const std::string &name) const { return blob(name + ".incomplete"); }
  Path lock(const std::string &blob) const { return locks / (blob + ".lock"); }

  std::optional<Path> findSnapshot(const std::string &revision) const;
  void recordRevision(const std::string &revision, const std::string &commit) const;
  void link(const std::string &commit, const std::string &file, const std::string &blobName) const;

  /// Makes the folders that `file` lacks, each open to those who may write in its parent.
  void makeFolderOf(const Path &file) const;

private:
  Path home, locks;
  Path top; ///< the outermost folder whose mode says who shares the cache
};

/// Keeps two programs from downloading one blob at once. Where no lock can be had, the checksum still catches that.
class BlobLock {
public:
  BlobLock(const ModelCache &cache, const std::string &blob);
  BlobLock(const BlobLock &) = delete;
  BlobLock &operator=(const BlobLock &) = delete;
  ~BlobLock();

  /// Holds for as long as this exists.
  bool tryLock() const;

private:
  int descriptor = -1;
};

/// A blob that is arriving: opened for writing with its contents kept.
class PartialBlob {
public:
  PartialBlob(const ModelCache &cache, const std::string &blob);
  PartialBlob(const PartialBlob &) = delete;
  PartialBlob &operator=(const PartialBlob &) = delete;
  ~PartialBlob();

  int64_t size() const { return length; }
  void truncate(int64_t bytes);
  void append(std::string_view bytes);
  /// The contents reach the disk before the name does, so a crash cannot leave a blob with holes.
  void renameTo(const Path &target) const;

private:
  void check(bool succeeded) const;

  Path path;
  int descriptor = -1;
  int64_t length = 0;
};

/// 0 where there is no such file.
int64_t sizeOnDisk(const Path &path);

} // namespace mlac::hub
