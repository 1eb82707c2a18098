// How each file format lays a matrix out in its tensors. Nothing else knows that.
#pragma once

#include "frontends/checkpoint/CheckedTensors.h"
#include "frontends/checkpoint/Weight.h"

#include <memory>

namespace mlac {

/// What a config says, and the tensors alone cannot show.
struct FormatHints {
  int64_t group = 0;         ///< tells a partial last group from smaller whole ones; -1 for all of K, 0 if unknown
  int64_t blockRows = 128;   ///< rows that share an FP8 scale
  int gptqZeroShortage = 1;  ///< GPTQ's first version stores each zero point less one
  bool hasActOrder = false;  ///< 4-bit weights must then name their columns' groups
  bool isAsymmetric = false; ///< compressed-tensors must then store zero points
};

/// A weight whose tensors have been found and checked.
class StoredWeight {
public:
  virtual ~StoredWeight() = default;

  virtual WeightFormat format() const = 0;
  /// The columns are as stored. With act-order, each then belongs to the group that a further tensor names.
  virtual WeightRows read(int64_t firstRow, int64_t rows) const = 0;
};

/// Decides the format from the tensors that are there. The result refers to its arguments.
std::unique_ptr<StoredWeight> findWeight(const CheckedTensors &tensors, const WeightName &weight,
                                         const FormatHints &hints);
bool hasTensorsFor(const CheckedTensors &tensors, const WeightName &weight);

} // namespace mlac
