#pragma once

#include "support/Error.h"

#include <cstdint>
#include <string>

namespace mlac {

/// What comes before the data of a row-major float32 matrix in NumPy's format, version 1.0.
inline std::string npyHeader(int64_t rows, int64_t columns) {
  constexpr size_t kPreambleBytes = 10, kHeaderBytes = 128;
  std::string header("\x93NUMPY\x01\x00", 8);
  header += {static_cast<char>(kHeaderBytes - kPreambleBytes), '\0'};
  header += concat("{'descr': '<f4', 'fortran_order': False, 'shape': (", rows, ", ", columns, "), }");
  header.resize(kHeaderBytes - 1, ' ');
  return header + "\n";
}

} // namespace mlac
