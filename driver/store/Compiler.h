#pragma once

#include "support/File.h"

#include <vector>

namespace mlac::store {

/// The mlac-compile that lies beside the running program.
class Compiler {
public:
  Compiler();

  /// Of its whole file, since two builds of one release may differ.
  std::string checksum() const;
  /// It prints to standard error, holds `lock` open, and does not outlive this process. Ctrl-C stops it, and is then
  /// an Error like any other failure.
  void run(const std::string &model, const std::vector<std::string> &options, const Path &artifact, int lock) const;

private:
  Path program;
};

} // namespace mlac::store
