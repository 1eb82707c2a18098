#pragma once

#include "support/Error.h"

#include <string_view>

namespace mlac {

/// A clone made without Git LFS has a few lines of text in place of each large file.
inline void refuseLfsPointer(std::string_view contents, const std::string &path) {
  if (contents.starts_with("version https://git-lfs"))
    fail(path, " is a Git LFS pointer, not the file itself. Run 'git lfs pull' in its folder");
}

} // namespace mlac
