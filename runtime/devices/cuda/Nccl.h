// The few NCCL functions that mlac calls. They are declared here so that building needs no NCCL.
#pragma once

#include "runtime/devices/cuda/Driver.h"

namespace mlac::nccl {

using Status = int;
using Communicator = struct OpaqueNcclCommunicator *;

/// Rank 0 makes it, and the others find each other through it.
struct UniqueId {
  std::byte bytes[128];
};

// The values of nccl.h's enumerations.
constexpr int kUint8 = 1, kFloat32 = 7;
constexpr int kSum = 0;
constexpr Status kInvalidUsage = 5;

struct Library {
  /// Takes the library that $MLAC_NCCL names, or else the first of the usual places that loads.
  static Library find();
  void check(Status status, const char *action) const;

  SharedLibrary library;
  const char *(*getErrorString)(Status) = library["ncclGetErrorString"];
  const char *(*getLastError)(Communicator) = library["ncclGetLastError"];
  Status (*getUniqueId)(UniqueId *) = library["ncclGetUniqueId"];
  Status (*join)(Communicator *, int, UniqueId, int) = library["ncclCommInitRank"];
  Status (*abort)(Communicator) = library["ncclCommAbort"];
  Status (*getAsyncError)(Communicator, Status *) = library["ncclCommGetAsyncError"];
  Status (*allReduce)(const void *, void *, size_t, int, int, Communicator, cuda::Stream) = library["ncclAllReduce"];
  Status (*allGather)(const void *, void *, size_t, int, Communicator, cuda::Stream) = library["ncclAllGather"];
};

} // namespace mlac::nccl
