#pragma once

#include "runtime/artifact/Plan.h"

#include <cstddef>
#include <span>

namespace mlac {

/// What a device does for a plan's collectives. The calls keep their order with the device's other work.
class Transport {
public:
  /// Rows that lie `stride` bytes apart.
  struct Rows {
    std::byte *start;
    int64_t stride;
  };

  virtual ~Transport() = default;

  virtual void copyRows(Rows from, Rows to, int64_t bytes, int64_t count) = 0;
  virtual void allReduce(std::span<float> values) = 0;
  /// `parts` has an equal part for each rank, and `own` is this rank's, which is filled in.
  virtual void allGather(std::span<const std::byte> own, std::span<std::byte> parts) = 0;
};

/// Runs a plan's collectives. MPI and NCCL gather equal blocks and a plan gathers unequal parts of rows, so those pass
/// through a staging buffer.
class Collectives {
public:
  /// 0 for a plan that gathers nothing.
  static int64_t stagingBytes(const Plan &plan);

  /// A rank that `isAlone` sums nothing, and gathers its own part in the place of each other's.
  Collectives(Transport &transport, int rank, bool isAlone, std::span<std::byte> staging)
      : transport(transport), rank(rank), isAlone(isAlone), staging(staging) {}

  void run(const Collective &collective, std::byte *rows, int64_t count);

private:
  void gather(const Collective &collective, std::byte *rows, int64_t count);

  Transport &transport;
  int rank;
  bool isAlone;
  std::span<std::byte> staging;
};

} // namespace mlac
