// What the CUDA driver says of this machine's GPUs. Unlike DriverApi.h, this needs no cuda.h.
#pragma once

#include "abi/Targets.h"

#include <cstdint>
#include <optional>
#include <string>

namespace mlac::cuda {

struct Gpu {
  int handle = 0;
  std::string name;
  int capability = 0; ///< 90 for sm_90
  int multiprocessors = 0;
  int driverVersion = 0; ///< 1000 * major + 10 * minor
  int64_t place = 0;     ///< on the host's buses, whatever its index in this process

  static int count();
  /// An Error says why there is none.
  static Gpu at(int index);
  static std::optional<Gpu> first();
  void checkSupported() const;

  int64_t totalBytes() const;
  /// Whether its memory is the host's.
  bool isIntegrated() const;
  /// In a second, at the highest clocks. The operations are the tensor cores', on 16 bits with sums in 32.
  double peakBytes() const;
  double peakOperations() const;
};

} // namespace mlac::cuda
