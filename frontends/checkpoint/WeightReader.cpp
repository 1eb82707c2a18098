#include "frontends/checkpoint/WeightReader.h"

#include "runtime/support/Arithmetic.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <array>

namespace mlac {
namespace {

std::string describe(const std::vector<int64_t> &shape) {
  std::string text;
  for (const int64_t size : shape)
    text += concat(text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

} // namespace

WeightRows::WeightRows(int64_t rows, int64_t columns, int64_t group)
    : rows(rows), columns(columns), group(group), values(group == 0 ? rows * columns : 0),
      codes(group == 0 ? 0 : rows * columns), scales(rows * groups()), zeros(rows * groups()) {}

WeightRows WeightRows::decoded() const {
  if (group == 0)
    return *this;
  WeightRows result(rows, columns, 0);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t index = row * groups() + column / group;
      result.values[row * columns + column] =
          static_cast<float>(codes[row * columns + column] - zeros[index]) * scales[index];
    }
  return result;
}

AwqTensors::AwqTensors(const std::string &weightName) {
  const std::string stem = weightName.substr(0, weightName.rfind('.') + 1);
  codes = stem + "qweight";
  zeros = stem + "qzeros";
  scales = stem + "scales";
}

bool WeightReader::contains(const std::string &name) const {
  return store->find(name) || (name.ends_with(".weight") && store->find(AwqTensors(name).codes));
}

const StoredTensor &WeightReader::require(const std::string &name, const std::vector<int64_t> &shape) const {
  const StoredTensor *tensor = store->find(name);
  if (!tensor)
    fail(origin(), ": the tensor ", name, " is missing");
  if (tensor->shape != shape)
    fail(origin(), ": the tensor ", name, " has the shape ", describe(tensor->shape), ", and the config implies ",
         describe(shape));
  return *tensor;
}

FloatKind WeightReader::floatKindOf(const std::string &name) const {
  const std::string &dtype = store->find(name)->dtype;
  if (dtype != "F32" && dtype != "F16" && dtype != "BF16")
    fail(origin(), ": the tensor ", name, " holds ", dtype, ", and mlac reads F16, BF16 or F32 there");
  return dtype == "F32" ? FloatKind::F32 : dtype == "F16" ? FloatKind::F16 : FloatKind::BF16;
}

WeightFormat WeightReader::awqFormatOf(const WeightName &weight) const {
  const AwqTensors names(weight.name);
  const int64_t k = weight.columns.value_or(1);
  const int64_t words = divideUp(weight.rows, 8);

  const int64_t hint = groupHint != 0 ? groupHint : weight.declaredGroup;
  int64_t group = hint > 0 ? std::min(hint, k) : k;
  if (const StoredTensor *scales = store->find(names.scales); scales && scales->shape.size() == 2) {
    const int64_t stored = scales->shape[0];
    if (stored > 0 && stored != divideUp(k, group) && k % stored == 0)
      group = k / stored;
  }
  const int64_t groups = divideUp(k, group);
  for (const auto &[name, rows] : {std::pair(names.codes, k), std::pair(names.zeros, groups)})
    if (const std::string &dtype = require(name, {rows, words}).dtype; dtype != "I32" && dtype != "U32")
      fail(origin(), ": the tensor ", name, " holds ", dtype, ", and AWQ has I32 there");
  require(names.scales, {groups, weight.rows});
  // AWQ finds its scales in 16 bits, also where a tool has since saved them in 32.
  return {floatKindOf(names.scales) == FloatKind::BF16 ? FloatKind::BF16 : FloatKind::F16, group};
}

WeightFormat WeightReader::formatOf(const WeightName &weight) const {
  if (!weight.columns) {
    require(weight.name, {weight.rows});
    return {floatKindOf(weight.name)};
  }
  const AwqTensors awq(weight.name);
  if (store->find(awq.codes) || (!store->find(weight.name) && store->find(awq.scales)))
    return awqFormatOf(weight);
  require(weight.name, {weight.rows, *weight.columns});
  return {floatKindOf(weight.name)};
}

std::vector<float> WeightReader::readFloats(const std::string &name, const Window &window) const {
  const FloatKind kind = floatKindOf(name);
  std::vector<float> values(window.rows * window.columns);
  std::vector<std::byte> stored(values.size() * bytesOf(kind));
  store->read(name, window, stored.data());
  widenFloats(kind, stored.data(), values);
  return values;
}

/// An AWQ tensor is [length, N / 8], transposed against the weight. This fills `to` as [rows, length].
void WeightReader::readNibbles(const std::string &name, int64_t length, int64_t firstRow, int64_t rows,
                               uint8_t *to) const {
  // From the lowest, a word's nibbles hold its outputs 0, 2, 4, 6, 1, 3, 5, 7. This is the inverse.
  constexpr std::array kNibbleOfOutput = {0, 4, 1, 5, 2, 6, 3, 7};
  const int64_t firstWord = firstRow / 8;
  const int64_t wordCount = divideUp(firstRow + rows, 8) - firstWord;
  std::vector<uint32_t> words(length * wordCount);
  store->read(name, {0, length, firstWord, wordCount}, words.data());

  std::vector<uint32_t> column(length);
  for (int64_t row = firstRow; row < firstRow + rows; ++row) {
    if (row == firstRow || row % 8 == 0)
      for (int64_t i = 0; i < length; ++i)
        column[i] = words[i * wordCount + row / 8 - firstWord];
    const int shift = 4 * kNibbleOfOutput[row % 8];
    std::ranges::transform(column, to + (row - firstRow) * length,
                           [shift](uint32_t word) { return word >> shift & 15U; });
  }
}

WeightRows WeightReader::read(const WeightName &weight, int64_t firstRow, int64_t rows) const {
  WeightRows result(rows, weight.columns.value_or(1), formatOf(weight).group);
  if (result.group == 0) {
    result.values = readFloats(weight.name, {firstRow, rows, 0, result.columns});
    return result;
  }
  const AwqTensors names(weight.name);
  const int64_t groups = result.groups();
  readNibbles(names.codes, result.columns, firstRow, rows, result.codes.data());
  readNibbles(names.zeros, groups, firstRow, rows, result.zeros.data());
  const std::vector<float> scales = readFloats(names.scales, {0, groups, firstRow, rows});
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t group = 0; group < groups; ++group)
      result.scales[row * groups + group] = scales[group * rows + row];
  return result;
}

} // namespace mlac
