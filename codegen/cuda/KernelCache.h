#pragma once

#include "codegen/cuda/Nvrtc.h"

namespace mlac::cuda {

/// Compiled kernels on disk, in the cache folder. Entries land by rename, so processes can share it. It only saves
/// time: a damaged entry counts as missing, and an unwritable cache as empty.
class KernelCache {
public:
  KernelCache();

  /// `key` is all that the kernel depends on.
  std::optional<CompiledKernel> find(std::string_view key) const;
  void store(std::string_view key, const CompiledKernel &kernel) const;

private:
  Path folder; ///< empty where there is no place for one
};

} // namespace mlac::cuda
