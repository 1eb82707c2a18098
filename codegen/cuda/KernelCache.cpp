// An entry is the digest of the rest, a line with the sizes of the cubin and the PTX, those two, and the log.
#include "codegen/cuda/KernelCache.h"

#include "support/Checksum.h"
#include "support/Environment.h"
#include "support/Error.h"
#include "support/FileSystem.h"
#include "support/Units.h"

#include <algorithm>

namespace mlac::cuda {
namespace {

namespace fs = std::filesystem;

int64_t readBound() {
  constexpr const char *kVariable = "MLAC_KERNEL_CACHE_SIZE";
  const std::string text = environment(kVariable);
  const std::optional<int64_t> bytes = text.empty() ? kGiB : text == "0" ? 0 : parseBytes(text);
  if (!bytes)
    fail(kVariable, " takes a size with its unit, such as 2GiB, not '", text, "'");
  return *bytes;
}

bool isEntry(const fs::directory_entry &file) {
  const std::string name = file.path().filename();
  return name.size() == digestOf("").size() && name.find_first_not_of("0123456789abcdef") == std::string::npos &&
         file.is_regular_file();
}

} // namespace

KernelCache::KernelCache() : folder(userCacheFolder()), maxBytes(readBound()) {
  if (!folder.empty())
    folder /= "kernels";
}

KernelCache::~KernelCache() {
  try {
    if (hasGrown)
      prune();
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): another compile is pruning it too
  }
}

void KernelCache::prune() const {
  std::vector<std::tuple<fs::file_time_type, int64_t, Path>> entries;
  for (const fs::directory_entry &file : fs::directory_iterator(folder))
    if (isEntry(file))
      entries.emplace_back(file.last_write_time(), file.file_size(), file.path());
  std::ranges::sort(entries, std::greater());
  int64_t total = 0;
  for (const auto &[used, bytes, path] : entries) {
    total += bytes;
    if (total > maxBytes)
      fs::remove(path);
  }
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
    std::error_code readOnly;
    fs::last_write_time(folder / digestOf(key), fs::file_time_type::clock::now(), readOnly);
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
    fs::create_directories(folder);
    writeFile(folder / digestOf(key), digestOf(body) + "\n" + body);
    hasGrown = true;
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the next compile only takes longer
  }
}

} // namespace mlac::cuda
