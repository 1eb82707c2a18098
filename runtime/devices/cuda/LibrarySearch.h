#pragma once

#include "support/File.h"

#include <vector>

namespace mlac::cuda {

/// Finds the copies of one of NVIDIA's libraries, which toolkits, conda and Python's wheels all install.
struct LibrarySearch {
  std::vector<const char *> names;        ///< of the file, the newest first
  std::vector<const char *> wheelFolders; ///< where wheels put it, below site-packages

  /// Under a toolkit, a conda or Python environment, a site-packages folder, or the library's own folder.
  std::vector<Path> under(const Path &prefix) const;
  /// What the user has chosen or activated comes before what is merely installed. A bare name stands for wherever the
  /// dynamic loader looks.
  std::vector<Path> inUsualPlaces() const;
};

} // namespace mlac::cuda
