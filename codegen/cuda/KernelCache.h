#pragma once

#include "codegen/cuda/Nvrtc.h"

#include <atomic>

namespace mlac::cuda {

/// Compiled kernels on disk, in the cache folder. Entries land by rename, so processes can share it. It only saves
/// time: a damaged entry counts as missing, and an unwritable cache as empty. It is bounded by
/// $MLAC_KERNEL_CACHE_SIZE: at the end of a compile that added to it, the entries that were used longest ago go.
class KernelCache {
public:
  KernelCache();
  KernelCache(const KernelCache &) = delete;
  KernelCache &operator=(const KernelCache &) = delete;
  ~KernelCache();

  /// `key` is all that the kernel depends on.
  std::optional<CompiledKernel> find(std::string_view key) const;
  void store(std::string_view key, const CompiledKernel &kernel) const;

private:
  void prune() const;

  Path folder; ///< empty where there is no place for one
  int64_t maxBytes;
  mutable std::atomic<bool> hasGrown = false;
};

} // namespace mlac::cuda
