#pragma once

#include "runtime/artifact/Plan.h"

#include <iosfwd>

namespace mlac {

/// What a device can do in a second, by its data sheet. 0 where that is not known.
using DeviceLimits = Cost;

/// What each launch of one step did, and when it ran.
struct Profile {
  struct Entry {
    const Launch *launch = nullptr;
    int64_t weightBytes = 0;
    Cost cost = {};             ///< with the weights
    int64_t start = 0, end = 0; ///< nanoseconds from the start of the step. A launch may start before the last ends
    int64_t charged = 0;        ///< the nanoseconds from the end of the launches before to its own
  };
  /// All launches of one kernel.
  struct Row {
    const Launch *first = nullptr;
    double launches = 0, nanoseconds = 0;
    Cost cost = {};
  };

  std::vector<Entry> entries;
  double selected = 0; ///< the mean number of matrices that a selecting launch picked; 0 where there is none
  DeviceLimits limits;

  /// Takes a time for each entry.
  void setTimes(std::span<const LaunchTimes> times);

  int64_t weightBytes() const;
  int64_t nanoseconds() const;
  /// In the order of their first launches.
  std::vector<Row> rows() const;
  /// The kernels by their share of the time, in 120 columns.
  void printTable(const Plan &plan, std::ostream &out) const;
};

/// A kernel's symbols in the IR, such as "@rope + @norm_1".
std::string symbolsOf(const Kernel &kernel);
/// The ops that it was lowered from, such as "model.rope + model.norm".
std::string opsOf(const Kernel &kernel);

} // namespace mlac
