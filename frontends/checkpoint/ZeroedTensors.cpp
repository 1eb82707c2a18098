#include "frontends/checkpoint/ZeroedTensors.h"

#include "support/Arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

namespace mlac {
namespace {

constexpr int64_t kLongRun = 16;

/// A scale that is only an exponent cannot be 0, and its zero byte means 2^-127.
bool isZero(float value) { return std::abs(value) < std::numeric_limits<float>::min(); }

bool isUniform(const auto &values) { return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end(); }

/// Whether it has a row for each token. The last ones are often padding.
bool isTable(const WeightName &weight) {
  constexpr std::array kLayers = {"model.embed_tokens", "lm_head", "embed", "head"};
  return std::ranges::count(kLayers, weight.layer()) > 0;
}

/// Of FP4 codes, in which 0 has either sign.
bool isZeroCode(uint8_t code) { return (code & 7U) == 0; }

/// Dead channels lie scattered, so they explain a run at the end only where they are common before it too.
bool endsInZeros(const CheckedTensors &tensors, const std::string &name) {
  const CheckedTensors::Shape &shape = tensors.find(name)->shape;
  const int64_t size = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  if (size <= kLongRun)
    return false;
  const int64_t columns = shape.size() > 1 ? shape.back() : 1;
  const int64_t rows = size / columns, lastRows = divideUp(kLongRun, columns);
  const std::vector<float> end = tensors.readFloats(name, {rows - lastRows, lastRows, 0, columns});
  if (!std::all_of(end.end() - kLongRun, end.end(), isZero))
    return false;
  std::vector<float> before = tensors.readFloats(name, {0, rows, 0, columns});
  while (!before.empty() && isZero(before.back()))
    before.pop_back();
  return 8 * std::ranges::count_if(before, isZero) < std::ssize(before);
}

/// A model that was grown by copying layers may have a matrix of zeros, whose scales are rightly 0. Its codes then all
/// sit on their zero point, and zeroed bytes would put that at 0. In FP4 they are -0.
bool explainsZeroScales(const WeightRows &rows) {
  if (isFp4(rows.coding))
    return std::ranges::all_of(rows.codes, [](uint8_t code) { return code != 0 && isZeroCode(code); });
  const auto isZeroPoint = [zero = rows.zeros.front()](uint8_t code) { return code == zero && zero != 0; };
  return std::ranges::all_of(rows.codes, isZeroPoint) && std::ranges::all_of(rows.zeros, isZeroPoint);
}

/// An asymmetric quantiser gives a matrix of zeros codes and zero points of 0, and its least scale throughout.
bool explainsZeroCodes(const WeightRows &rows) {
  return isUniform(rows.scales) && std::ranges::count(rows.zeros, 0) == std::ssize(rows.zeros);
}

/// Whether the last group of each row has real codes and no scale. Padding has one code throughout.
bool hasLostScales(const WeightRows &rows) {
  for (int64_t row = 0; row < rows.rows; ++row) {
    const auto codes = std::span(rows.codes).subspan(row * rows.columns, rows.columns);
    if (!isZero(rows.scales[(row + 1) * rows.groups() - 1]) ||
        isUniform(codes.subspan((rows.groups() - 1) * rows.group)))
      return false;
  }
  return true;
}

} // namespace

void refuseZeroedTensors(const CheckedTensors &tensors, const WeightName &weight, const std::string &scales,
                         const RowReader &read) {
  const auto refuse = [&](const std::string &name, const std::string &fault) {
    tensors.reject(name, fault + ", so its file is damaged. Download it again");
  };
  const auto holdsOnlyZeros = [&](const std::string &name) { return tensors.find(name) && tensors.isAllZeros(name); };
  const bool isNorm = !weight.columns && weight.name.ends_with(".weight");
  if ((isNorm || isTable(weight) || (weight.isExpertTable() && weight.columns > 1)) && holdsOnlyZeros(weight.name))
    refuse(weight.name, "is all zeros");
  if (isNorm && endsInZeros(tensors, weight.name))
    refuse(weight.name, "ends in a run of zeros");
  if (scales.empty())
    return;

  if (holdsOnlyZeros(scales) && (isTable(weight) || !explainsZeroScales(read(0, weight.rows))))
    refuse(scales, "is all zeros");
  for (const std::string &codes : {weight.sibling("qweight"), weight.sibling("weight_packed"), weight.name})
    if ((codes != weight.name || tensors.holdsBytes(codes)) && holdsOnlyZeros(codes) &&
        (isTable(weight) || !explainsZeroCodes(read(0, weight.rows))))
      refuse(codes, "is all zeros");
  for (const char *leaf : {"weight_scale_2", "weight_global_scale"})
    if (holdsOnlyZeros(weight.sibling(leaf)) && !std::ranges::all_of(read(0, weight.rows).codes, isZeroCode))
      refuse(weight.sibling(leaf), "is 0");
  if (const int64_t lastRows = std::min(kLongRun, weight.rows);
      !isTable(weight) && endsInZeros(tensors, scales) && hasLostScales(read(weight.rows - lastRows, lastRows)))
    refuse(scales, "ends in a run of zeros");
}

} // namespace mlac
