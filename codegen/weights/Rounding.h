#pragma once

#include "frontends/checkpoint/Weight.h"

#include <map>
#include <mutex>

namespace mlac {

/// Signed bytes, with a scale for each group. Their error is too small to report.
WeightRows roundToBytes(const WeightRows &rows, int64_t group);

/// Sums of squares, from which the error of some weights follows.
struct RoundingError {
  double errors = 0, values = 0;

  /// The root mean square of the errors, as a share of that of the values.
  double relative() const;
  void operator+=(const RoundingError &other);
};

/// Rounds weights to 4 bits, on any thread, and keeps count of the error.
class Rounder {
public:
  /// The scales are rounded to `element` before the codes are chosen.
  WeightRows round(const std::string &weightName, const WeightRows &rows, int64_t group, FloatKind element);
  /// By the weight's name. Only for when no thread is rounding.
  const std::map<std::string, RoundingError> &errors() const { return byWeight; }

private:
  std::mutex mutex;
  std::map<std::string, RoundingError> byWeight;
};

} // namespace mlac
