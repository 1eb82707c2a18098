// A libnccl.so.2 for the emulated GPU, whose memory is the host's. It works over the MPI that the ranks already have.
#include "runtime/devices/cuda/Nccl.h"
#include "runtime/devices/ranks/Mpi.h"

#include <algorithm>
#include <functional>

using namespace mlac;

namespace {

constexpr int kInvalidArgument = 4;
constexpr std::byte kMark{42};

int ownRank = 0;

const mpi::Library &world() {
  static const mpi::Library library;
  return library;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): NCCL's own names.
extern "C" {

int enqueueCollective(const std::function<void()> &work);

const char *ncclGetErrorString(int) { return "the emulator refuses"; }
const char *ncclGetLastError(void *) { return ""; }

int ncclGetUniqueId(nccl::UniqueId *id) {
  std::ranges::fill(id->bytes, kMark);
  return 0;
}

int ncclCommInitRank(void **communicator, int, nccl::UniqueId id, int rank) {
  ownRank = rank;
  *communicator = &ownRank;
  return std::ranges::count(id.bytes, kMark) == std::ssize(id.bytes) ? 0 : kInvalidArgument;
}

int ncclCommAbort(void *) { return 0; }

int ncclCommGetAsyncError(void *, int *status) { return *status = 0; }

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, void *, void *) {
  if (from != to || type != nccl::kFloat32 || operation != nccl::kSum)
    return kInvalidArgument;
  return enqueueCollective([=, &mpi = world()] {
    mpi.allReduce(mpi::kInPlace, to, static_cast<int>(count), mpi.float32, mpi.sum, mpi.world);
  });
}

int ncclAllGather(const std::byte *from, std::byte *to, size_t count, int type, void *, void *) {
  if (from != to + ownRank * count || type != nccl::kUint8)
    return kInvalidArgument;
  return enqueueCollective([=, &mpi = world()] {
    mpi.allGather(mpi::kInPlace, 0, mpi.byte, to, static_cast<int>(count), mpi.byte, mpi.world);
  });
}
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
