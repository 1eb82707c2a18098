#pragma once

#include "runtime/Plan.h"

#include <iosfwd>

namespace mlac {

/// What each launch of one step read, and when it ran.
struct Profile {
  struct Entry {
    const Launch *launch = nullptr;
    int64_t weightBytes = 0;
    int64_t start = 0, end = 0; ///< nanoseconds from the start of the step. A launch may start before the last ends
  };

  std::vector<Entry> entries;
  double selected = 0; ///< the mean number of matrices that a selecting launch picked; 0 where there is none

  int64_t weightBytes() const;
  /// A row for each kernel. A launch is charged the time from the end of the one before to its own.
  void printTable(const Plan &plan, std::ostream &out) const;
};

} // namespace mlac
