#pragma once

#include <functional>
#include <optional>
#include <string>

namespace mlac::store {

/// What an artifact is compiled from. Its version is a commit of the hub, or a digest of a folder's files.
class Source {
public:
  Source(const std::string &model, const std::string &revision);

  /// One spelling for each: a folder's real path, or `owner/name` with any revision but main.
  const std::string &name() const { return spelling; }
  bool isOnHub() const { return !spelling.starts_with('/'); }

  /// Asks the hub, if it may. None without an answer, since the hub's cache may hold a commit that did not compile.
  std::optional<std::string> latestVersion(const std::function<void(const std::string &)> &note) const;
  /// None where the hub's cache lacks the model.
  std::optional<std::string> versionOnDisk() const;

private:
  std::string spelling;
};

} // namespace mlac::store
