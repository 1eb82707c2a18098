#include "runtime/devices/cuda/NcclTransport.h"

#include <thread>

namespace mlac {

using namespace cuda;

NcclTransport::NcclTransport(CUstream stream, Ranks *ranks) : stream(stream) {
  if (ranks)
    join(*ranks);
}

void NcclTransport::join(Ranks &ranks) {
  nccl = std::make_unique<nccl::Library>(nccl::Library::find());
  ncclUniqueId id = {};
  if (ranks.leads())
    nccl->check(nccl->ncclGetUniqueId(&id), "start");
  ranks.broadcast(std::as_writable_bytes(std::span(id.internal)));
  const ncclResult_t status = nccl->ncclCommInitRank(&communicator, ranks.count(), id, ranks.own());
  nccl->check(status, status == ncclInvalidUsage ? "connect the ranks, which each need a GPU of their own"
                                                 : "connect the ranks");
}

// Unlike ncclCommDestroy, this waits for no other rank. Where the job ends well, all have finished their last step.
NcclTransport::~NcclTransport() {
  if (communicator)
    nccl->ncclCommAbort(communicator);
}

void NcclTransport::copyRows(Rows from, Rows to, int64_t bytes, int64_t count) {
  CUDA_MEMCPY2D copy = {}; // NOLINT(bugprone-invalid-enum-default-initialization): the next line sets both
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = addressOf(from.start);
  copy.srcPitch = from.stride;
  copy.dstDevice = addressOf(to.start);
  copy.dstPitch = to.stride;
  copy.WidthInBytes = bytes;
  copy.Height = count;
  driver.check(driver.cuMemcpy2DAsync(&copy, stream), "copy a rank's part");
}

void NcclTransport::allReduce(std::span<float> values) {
  nccl->check(
      nccl->ncclAllReduce(values.data(), values.data(), values.size(), ncclFloat32, ncclSum, communicator, stream),
      "sum over the ranks");
}

void NcclTransport::allGather(std::span<const std::byte> own, std::span<std::byte> parts) {
  nccl->check(nccl->ncclAllGather(own.data(), parts.data(), own.size(), ncclUint8, communicator, stream),
              "gather from the ranks");
}

void NcclTransport::finish() {
  while (communicator && driver.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
    ncclResult_t status = ncclSuccess;
    nccl->check(nccl->ncclCommGetAsyncError(communicator, &status), "tell its state");
    nccl->check(status, "reach the other ranks");
    std::this_thread::yield();
  }
  driver.check(driver.cuStreamSynchronize(stream), "finish a step");
}

} // namespace mlac
