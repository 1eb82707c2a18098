#pragma once

#include "runtime/Manifest.h"

#include <functional>

namespace mlac {

/// Builds an artifact in a hidden folder beside its destination, and then swaps the two in one step. So a compile
/// that fails or is killed leaves an earlier artifact as it was.
class ArtifactWriter {
public:
  /// Refuses a destination that is neither new, an empty folder nor an artifact.
  explicit ArtifactWriter(const Path &destination);
  ArtifactWriter(const ArtifactWriter &) = delete;
  ArtifactWriter &operator=(const ArtifactWriter &) = delete;
  ~ArtifactWriter();

  Manifest &manifest() { return contents; }

  void add(const std::string &name, std::string_view bytes);
  /// Adds files of `bytes` each, which `fill` writes.
  void add(const std::vector<std::string> &names, int64_t bytes,
           const std::function<void(std::span<const File *const>)> &fill);

  /// Files that the user kept in an earlier artifact's folder stay.
  void commit();

private:
  Path destination, draft;
  int lock = -1; ///< held on the draft, so that another compile can tell it from an abandoned one
  Manifest contents;
};

} // namespace mlac
