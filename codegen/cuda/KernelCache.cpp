// An entry is the digest of the rest, a line with the sizes of the cubin and the PTX, those two, and the log.
#include "codegen/cuda/KernelCache.h"

#include "support/Checksum.h"
#include "support/FileSystem.h"
#include "support/Units.h"

namespace mlac::cuda {

KernelCache::KernelCache() : folder(userCacheFolder()) {
  if (!folder.empty())
    folder /= "kernels";
}

std::optional<CompiledKernel> KernelCache::find(std::string_view key) const {
  if (folder.empty())
    return std::nullopt;
  try {
    const std::string entry = readFile(folder / digestOf(key), 256 * kMiB);
    const std::string body = entry.substr(entry.find('\n') + 1);
    size_t cubinBytes = 0;
    size_t ptxBytes = 0;
    if (!entry.starts_with(digestOf(body)) ||
        !(std::istringstream(body.substr(0, body.find('\n'))) >> cubinBytes >> ptxBytes))
      return std::nullopt;
    const size_t start = body.find('\n') + 1;
    return CompiledKernel{body.substr(start, cubinBytes), body.substr(start + cubinBytes, ptxBytes),
                          body.substr(start + cubinBytes + ptxBytes)};
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

void KernelCache::store(std::string_view key, const CompiledKernel &kernel) const {
  if (folder.empty())
    return;
  const std::string body =
      concat(kernel.cubin.size(), " ", kernel.ptx.size(), "\n", kernel.cubin, kernel.ptx, kernel.log);
  try {
    std::filesystem::create_directories(folder);
    writeFile(folder / digestOf(key), digestOf(body) + "\n" + body);
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the next compile only takes longer
  }
}

} // namespace mlac::cuda
