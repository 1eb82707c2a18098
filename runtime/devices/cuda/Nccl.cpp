#include "runtime/devices/cuda/Nccl.h"

#include "runtime/devices/cuda/LibrarySearch.h"
#include "support/Environment.h"

namespace mlac::nccl {

Library Library::find() {
  const std::string chosen = environment("MLAC_NCCL");
  const cuda::LibrarySearch search = {{"libnccl.so.2"}, {"nvidia/nccl/lib"}};
  std::string faults;
  for (const Path &path : chosen.empty() ? search.inUsualPlaces() : std::vector<Path>{chosen}) {
    try {
      return {SharedLibrary(path)};
    } catch (const Error &error) {
      faults += concat("\n  ", error.what());
    }
  }
  fail("several GPUs need NCCL 2.14 or later. Install it, as with `pip install nvidia-nccl-cu12`, or name the library "
       "in MLAC_NCCL",
       faults);
}

void Library::check(ncclResult_t status, const char *action) const {
  if (status == ncclSuccess)
    return;
  const std::string_view details = ncclGetLastError(nullptr);
  fail("NCCL cannot ", action, ": ", ncclGetErrorString(status), details.empty() ? "" : ": ", details);
}

} // namespace mlac::nccl
