// Brings files of the hub into a snapshot of the cache.
#pragma once

#include "driver/hub/Cache.h"
#include "driver/hub/Hub.h"
#include "driver/hub/Remote.h"

#include <set>
#include <vector>

namespace mlac::hub {

/// Where the work stands. It is reported again at every wait, which is when the caller can interrupt.
class Status {
public:
  explicit Status(const HubRequest &request) : request(request) {}

  void start(std::string_view newTask, int64_t newTotal);
  void advance(int64_t newDone);
  /// Counts one more piece of a file as checked.
  void advanceByPiece();
  void tick() const { request.progress(task, done, total); }
  void finish() const { request.progress(task, total, total); }
  void note(const std::string &line) const;

private:
  const HubRequest &request;
  std::string_view task = "Asking the hub";
  int64_t done = 0, total = 1;
};

class Downloader {
public:
  Downloader(Http &http, Remote &remote, const ModelCache &cache, Status &status)
      : http(http), remote(remote), cache(cache), status(status) {}

  Path snapshot() const { return cache.snapshot(remote.commit()); }

  /// A config, a tokenizer or an index. False where the model has none. A cached one that was edited to another
  /// size stays as it is.
  bool fetchText(const std::string &name);
  /// A cached file that has changed is replaced.
  void fetchWeights(std::vector<RemoteFile> files);

private:
  bool isLinked(const RemoteFile &file) const;
  bool isIntact(const Path &path, const RemoteFile &file) const;
  /// Removes the files that the snapshot has whole. Returns the blobs of those that it has damaged.
  std::set<std::string> dropCached(std::vector<RemoteFile> &files);
  void checkSpace(int64_t bytes) const;
  void fetch(const RemoteFile &file, const std::function<void(int64_t bytes)> &onSize);
  void downloadBlob(const RemoteFile &file, const std::function<void(int64_t bytes)> &onSize);

  Http &http;
  Remote &remote;
  const ModelCache &cache;
  Status &status;
};

/// For a snapshot that is used without the hub: refuses a file that no longer has the contents that its link names.
void checkSnapshot(const Path &snapshot, bool withWeights, Status &status);

} // namespace mlac::hub
