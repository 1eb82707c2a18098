#include "runtime/devices/cuda/NcclTransport.h"

#include <thread>

namespace mlac {

using namespace cuda;

NcclTransport::NcclTransport(Stream stream, Ranks *ranks) : stream(stream) {
  if (ranks)
    join(*ranks);
}

void NcclTransport::join(Ranks &ranks) {
  nccl = std::make_unique<nccl::Library>(nccl::Library::find());
  nccl::UniqueId id = {};
  if (ranks.leads())
    nccl->check(nccl->getUniqueId(&id), "start");
  ranks.broadcast(id.bytes);
  const nccl::Status status = nccl->join(&communicator, ranks.count(), id, ranks.own());
  nccl->check(status, status == nccl::kInvalidUsage ? "connect the ranks, which each need a GPU of their own"
                                                    : "connect the ranks");
}

// Unlike ncclCommDestroy, this waits for no other rank. Where the job ends well, all have finished their last step.
NcclTransport::~NcclTransport() {
  if (communicator)
    nccl->abort(communicator);
}

void NcclTransport::copyRows(Rows from, Rows to, int64_t bytes, int64_t count) {
  const auto sideOf = [](Rows rows) {
    return RowCopy::Side{.device = rows.start, .pitch = static_cast<size_t>(rows.stride)};
  };
  const RowCopy copy = {sideOf(from), sideOf(to), static_cast<size_t>(bytes), static_cast<size_t>(count)};
  driver.check(driver.copyRows(&copy, stream), "copy a rank's part");
}

void NcclTransport::allReduce(std::span<float> values) {
  nccl->check(
      nccl->allReduce(values.data(), values.data(), values.size(), nccl::kFloat32, nccl::kSum, communicator, stream),
      "sum over the ranks");
}

void NcclTransport::allGather(std::span<const std::byte> own, std::span<std::byte> parts) {
  nccl->check(nccl->allGather(own.data(), parts.data(), own.size(), nccl::kUint8, communicator, stream),
              "gather from the ranks");
}

void NcclTransport::finish() {
  while (communicator && driver.queryStream(stream) == kNotReady) {
    nccl::Status status = 0;
    nccl->check(nccl->getAsyncError(communicator, &status), "tell its state");
    nccl->check(status, "reach the other ranks");
    std::this_thread::yield();
  }
  driver.check(driver.synchronise(stream), "finish a step");
}

} // namespace mlac
