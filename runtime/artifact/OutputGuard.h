#pragma once

#include "support/File.h"

#include <string>
#include <vector>

namespace mlac {

/// Refuses an output that would replace an input, another output, or a file of any checkpoint, artifact or cache of
/// the hub, by whichever name it is reached.
class OutputGuard {
public:
  /// `role` ends the sentence "... would replace". An empty path is a flag that was not given.
  void protect(const Path &file, const std::string &role);
  /// A folder that the job reads. Its files are then known also by their names outside it.
  void protectCheckpoint(const Path &folder);
  void protectArtifact(const Path &folder);

  /// Checks the folder of -o against the inputs so far, and keeps later outputs off the files that it is to hold.
  void claimArtifact(const Path &folder);
  /// Checks an output, and protects it from later ones.
  void claim(const std::string &flag, const Path &output);
  /// Several threads may check at once.
  void check(const std::string &flag, const Path &output) const;

private:
  struct Protected {
    Path file;
    std::string role;
  };

  /// Empty where the name may be written.
  std::string roleOf(const Path &name) const;

  std::vector<Protected> files;
  std::vector<Path> checkpoints;
  Path newArtifact;
};

} // namespace mlac
