#pragma once

#include "runtime/artifact/Manifest.h"

#include <functional>
#include <mutex>

namespace mlac {

/// Builds an artifact in a hidden folder beside its destination, and then swaps the two in one step. So a compile
/// that fails or is killed leaves an earlier artifact as it was.
class ArtifactWriter {
public:
  /// Refuses a destination that is neither new, an empty folder nor an artifact, or whose weights would give way to
  /// none.
  ArtifactWriter(const Path &destination, bool hasWeights);
  ArtifactWriter(const ArtifactWriter &) = delete;
  ArtifactWriter &operator=(const ArtifactWriter &) = delete;
  ~ArtifactWriter();

  Manifest &manifest() { return contents; }

  /// Replaces a file of this name that was added before.
  void add(const std::string &name, std::string_view bytes);
  /// Adds files of `bytes` each, which `fill` writes.
  void add(const std::vector<std::string> &names, int64_t bytes,
           const std::function<void(std::span<const File *const>)> &fill);

  /// Names another output of this compile, which may appear inside a destination that was new or empty. Several
  /// threads may do so at once.
  void expect(const Path &output);

  /// Returns a folder in which all that has been added can be run, until more is.
  const Path &preview();

  /// Checks the destination again. Of an earlier artifact, only what its manifest lists goes, and its modes stay.
  void commit();

private:
  /// Finds `earlier`, and refuses as the constructor does.
  void inspectDestination();
  void checkNameIsFree(const Path &name) const;
  /// The earlier artifact's file whose mode suits the new one of this name.
  Path predecessorOf(const Path &name) const;

  Path destination, draft;
  bool hasWeights;
  int lock = -1; ///< held on the draft, so that another compile can tell it from an abandoned one
  Manifest contents;
  std::set<std::string> earlier; ///< the files of the artifact at the destination, if there is one
  std::set<Path> expected;       ///< entries of the destination
  std::mutex expecting;
};

} // namespace mlac
