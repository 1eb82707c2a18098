// A libnccl.so.2 for the emulated GPU, whose memory is the host's. It works over the MPI that the ranks already have.
#include "runtime/devices/ranks/Mpi.h"

#include <algorithm>
#include <functional>

#include <nccl.h>

using namespace mlac;

namespace {

constexpr char kMark = 42;

int ownRank = 0;

const mpi::Library &world() {
  static const mpi::Library library;
  return library;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): NCCL's own names.
extern "C" {

void enqueueCollective(const std::function<void()> &work);

const char *ncclGetErrorString(ncclResult_t) { return "the emulator refuses"; }
const char *ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  std::ranges::fill(id->internal, kMark);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int, ncclUniqueId id, int rank) {
  ownRank = rank;
  *communicator = reinterpret_cast<ncclComm_t>(&ownRank);
  return std::ranges::count(id.internal, kMark) == std::ssize(id.internal) ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclCommAbort(ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *status) { return *status = ncclSuccess; }

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t, cudaStream_t) {
  if (from != to || type != ncclFloat32 || operation != ncclSum)
    return ncclInvalidArgument;
  enqueueCollective([=, &mpi = world()] {
    mpi.MPI_Allreduce(MPI_IN_PLACE, to, static_cast<int>(count), mpi.float32, mpi.sum, mpi.world);
  });
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t, cudaStream_t) {
  if (from != static_cast<char *>(to) + ownRank * count || type != ncclUint8)
    return ncclInvalidArgument;
  enqueueCollective([=, &mpi = world()] {
    mpi.MPI_Allgather(MPI_IN_PLACE, 0, mpi.byte, to, static_cast<int>(count), mpi.byte, mpi.world);
  });
  return ncclSuccess;
}
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
