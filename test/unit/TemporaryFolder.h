#pragma once

#include "support/Error.h"
#include "support/File.h"

#include <cstdlib>

namespace mlac {

/// An empty folder that goes with its contents at the end of the scope.
class TemporaryFolder {
public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "mlac-test-XXXXXX";
    if (!mkdtemp(name.data()))
      fail("cannot create ", name, ": ", lastSystemError());
    path = name;
  }
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  Path operator/(const char *name) const { return path / name; }
  int64_t entries() const { return std::distance(std::filesystem::directory_iterator(path), {}); }

private:
  Path path;
};

} // namespace mlac
