// One revision of one model on the hub, or on a mirror that serves only part of the hub's API.
#pragma once

#include "driver/hub/Http.h"
#include "driver/hub/Names.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mlac::hub {

struct RemoteFile {
  std::string name;
  /// The name of its contents in the cache: the checksum, or else a hash of what the server says of the file.
  std::string blob;
  bool hasChecksum = false;
  std::optional<int64_t> size;
};

class Remote {
public:
  using Note = std::function<void(const std::string &line)>;
  /// The commit alone takes the hub one request.
  enum class Purpose : uint8_t { Files, Commit };

  /// Asks which commit the revision is. An `impatient` caller has a cached copy, and would not have a second try.
  Remote(Http &http, ModelName model, bool impatient, Note note, Purpose purpose = Purpose::Files);

  const std::string &commit() const { return commitName; }
  /// Nothing where the model has no such file.
  std::optional<RemoteFile> find(const std::string &name);
  /// Empty where the server has no listing.
  std::vector<std::string> listedNames() const;

  /// Gets the file's bytes from `offset` on. A server that cannot resume starts again at 0.
  using Writer = std::function<void(int64_t offset, std::string_view piece)>;
  void download(const RemoteFile &file, int64_t offset, const Writer &write);

private:
  struct Facts {
    std::string commit, lfsChecksum, etag, modified;
    std::optional<int64_t> size;
    Response response;
  };

  std::string pathOf(const std::string &revision, const std::string &name) const;
  Facts ask(const std::string &revision, const std::string &name, int tries);
  void readListing(const std::string &path);
  [[noreturn]] void refuse(const Response &response, const std::string &name) const;
  void checkAvailable(const Response &response) const;
  /// Counts a failure against `tries`. Rethrows it, or waits for the next try.
  void recover(const HubFailure &failure, int &failures, int tries) const;

  Http &http;
  ModelName model;
  Note note;
  std::string commitName;
  /// The commit where the server takes one, so that a branch that moves during a download does not mix two versions.
  std::string pinnedRevision;
  std::map<std::string, Facts> listing;
  std::string listedCommit;
};

} // namespace mlac::hub
