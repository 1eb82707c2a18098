// How each file format lays a matrix out in its tensors. Nothing else knows that.
#pragma once

#include "frontends/checkpoint/CheckedTensors.h"
#include "frontends/checkpoint/Weight.h"

#include <functional>
#include <memory>

namespace mlac {

/// What a config says, and the tensors alone cannot show.
struct FormatHints {
  int64_t group = 0;           ///< tells a partial last group from smaller whole ones; -1 for all of K, 0 if unknown
  int64_t blockRows = 128;     ///< rows that share an FP8 scale
  bool hasShortZeros = true;   ///< GPTQ's first version takes 0x11111111 off each word of zero points, with borrows
  bool claimsSymmetry = false; ///< GPTQ's `sym`
  bool hasActOrder = false;    ///< 4-bit weights must then name their columns' groups
  bool isAsymmetric = false;   ///< compressed-tensors must then store zero points
};

/// For FP4.
constexpr int64_t usualGroupOf(Coding coding) { return coding == Coding::Nvfp4 ? 16 : 32; }

/// The hints for a weight that is not stored in plain floats. It may refuse the weight.
using HintSource = std::function<FormatHints(const WeightName &, Coding)>;

/// A weight whose tensors have been found and checked.
class StoredWeight {
public:
  virtual ~StoredWeight() = default;

  virtual WeightFormat format() const = 0;
  /// The columns are as stored. With act-order, each then belongs to the group that a further tensor names.
  virtual WeightRows read(int64_t firstRow, int64_t rows) const = 0;
  /// The tensor that holds the scales. Empty where unquantised.
  virtual std::string scalesName() const = 0;
};

/// Decides the format from the tensors that are there. The result refers to `tensors` and `weight`.
std::unique_ptr<StoredWeight> findWeight(const CheckedTensors &tensors, const WeightName &weight,
                                         const HintSource &hints);
bool hasTensorsFor(const CheckedTensors &tensors, const WeightName &weight);
/// Whether the layer's tensor `leaf`, such as "qzeros", is a part of `weight` in the format that it is stored in.
bool isPartOf(const CheckedTensors &tensors, const WeightName &weight, std::string_view leaf);

} // namespace mlac
