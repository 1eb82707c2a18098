#pragma once

#include "runtime/devices/cuda/Driver.h"
#include "support/Error.h"
#include "support/File.h"

#include <map>
#include <memory>
#include <vector>

namespace mlac::cuda {

/// Headers by the names that sources include them under.
using Headers = std::map<std::string, std::string>;

struct CompiledKernel {
  std::string cubin, ptx;
  std::string log; ///< with ptxas's report
};

/// NVIDIA's run-time compiler, loaded from wherever it is installed.
class Nvrtc {
public:
  /// `location` is the library or a folder above it; if empty, the usual places are searched. The result can compile
  /// for `capability`, and `gpu`'s driver can load what it makes. Otherwise an Error says what to install.
  static Nvrtc find(const Path &location, int capability, const std::optional<Gpu> &gpu);

  /// "13.0".
  std::string version() const { return concat(major, ".", minor); }
  bool hasOwnCache() const { return std::pair(major, minor) >= std::pair(12, 9); }
  /// Several threads may compile at once.
  CompiledKernel compile(const std::string &name, const std::string &source, const Headers &headers,
                         const std::vector<std::string> &options) const;

private:
  struct Library;

  explicit Nvrtc(const Path &path);
  void checkUsable(int capability, const std::optional<Gpu> &gpu) const;

  std::shared_ptr<const Library> api;
  int major = 0, minor = 0;
};

} // namespace mlac::cuda
