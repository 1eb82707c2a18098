#include "codegen/cuda/Templates.h"

#include "runtime/support/Units.h"

namespace mlac::cuda {

Headers loadTemplates(const Path &folder) {
  Headers headers = {
#include "codegen/EmbeddedKernels.inc"
  };
  if (folder.empty())
    return headers;
  int found = 0;
  std::error_code ignored;
  for (const auto &entry : std::filesystem::directory_iterator(folder, ignored))
    if (entry.path().extension() == ".cuh") {
      headers[entry.path().filename()] = readFile(entry.path(), 16 * kMiB);
      ++found;
    }
  if (found == 0)
    fail("--kernel-dir ", folder.string(), " is not a folder of .cuh templates");
  return headers;
}

} // namespace mlac::cuda
