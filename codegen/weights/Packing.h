#pragma once

#include "dialects/plan/Layouts.h"
#include "frontends/checkpoint/WeightReader.h"

namespace mlac {

/// The two parts of some consecutive bands of a matrix. See plan::Geometry.
struct PackedBands {
  std::vector<std::byte> values, groups;
};

/// `rows` start a band of a weight of `type`. A partial last band is filled with zeros.
PackedBands packBands(const WeightRows &rows, plan::Layout layout, model::Tensor type);

} // namespace mlac
