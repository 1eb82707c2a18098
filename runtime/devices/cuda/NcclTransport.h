#pragma once

#include "runtime/devices/cuda/DriverApi.h"
#include "runtime/devices/cuda/Nccl.h"
#include "runtime/devices/ranks/Collectives.h"
#include "runtime/devices/ranks/Ranks.h"

namespace mlac {

/// Puts collectives on a stream, where a graph can capture them. Such a graph must be destroyed before this is.
class NcclTransport final : public Transport {
public:
  /// The stream's context is current. All ranks call this together; without any, only `copyRows` works.
  NcclTransport(CUstream stream, Ranks *ranks);
  NcclTransport(const NcclTransport &) = delete;
  NcclTransport &operator=(const NcclTransport &) = delete;
  ~NcclTransport() override;

  void copyRows(Rows from, Rows to, int64_t bytes, int64_t count) override;
  void allReduce(std::span<float> values) override;
  void allGather(std::span<const std::byte> own, std::span<std::byte> parts) override;

  /// Waits for the stream. A collective whose link has failed would never end, so this fails instead.
  void finish();

private:
  void join(Ranks &ranks);

  const cuda::Driver driver;
  CUstream stream;
  std::unique_ptr<const nccl::Library> nccl;
  ncclComm_t communicator = nullptr;
};

} // namespace mlac
