#include "frontends/checkpoint/Layouts.h"

#include "support/Arithmetic.h"
#include "support/Error.h"

#include <algorithm>
#include <array>

namespace mlac {
namespace {

constexpr int64_t kNibblesPerWord = 8;
constexpr uint8_t kMiddle = 8; ///< the zero point of symmetric weights
/// Which of a word's nibbles, from the lowest, holds each of its eight values.
using NibbleOrder = std::array<int, kNibblesPerWord>;
constexpr NibbleOrder kPlainOrder = {0, 1, 2, 3, 4, 5, 6, 7}, kAwqOrder = {0, 4, 1, 5, 2, 6, 3, 7};

int64_t wordsFor(int64_t nibbles) { return divideUp(nibbles, kNibblesPerWord); }

template <class T> std::vector<T> transposed(const std::vector<T> &matrix, int64_t rows) {
  const int64_t columns = std::ssize(matrix) / rows;
  std::vector<T> result(matrix.size());
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      result[column * rows + row] = matrix[row * columns + column];
  return result;
}

/// A word holds eight columns of one row. `to` is [rows, length].
void unpackAlongRows(const std::vector<uint32_t> &words, int64_t length, std::vector<uint8_t> &to) {
  for (int64_t row = 0; row < std::ssize(to) / length; ++row) {
    const uint32_t *from = &words[row * wordsFor(length)];
    uint8_t *nibbles = &to[row * length];
    for (int64_t i = 0; i < length; ++i)
      nibbles[i] = from[i / kNibblesPerWord] >> 4 * (i % kNibblesPerWord) & 15U;
  }
}

/// A word holds one column of eight rows. `words` is [runs of eight rows, length], from the run that has `firstRow`.
void unpackAcrossRows(const std::vector<uint32_t> &words, int64_t length, int64_t firstRow, const NibbleOrder &order,
                      std::vector<uint8_t> &to) {
  for (int64_t row = 0; row < std::ssize(to) / length; ++row) {
    const int64_t place = firstRow % kNibblesPerWord + row;
    const uint32_t *from = &words[place / kNibblesPerWord * length];
    const int shift = 4 * order[place % kNibblesPerWord];
    std::transform(from, from + length, &to[row * length], [shift](uint32_t word) { return word >> shift & 15U; });
  }
}

class Layout : public StoredWeight {
public:
  Layout(const CheckedTensors &tensors, const WeightName &weight, const FormatHints &hints)
      : tensors(tensors), weight(weight), hints(hints), n(weight.rows), k(weight.columns.value_or(1)) {}

  WeightFormat format() const final { return stored; }

protected:
  WeightRows blank(int64_t rows) const { return {rows, k, stored.group, stored.coding}; }
  int64_t groups() const { return divideUp(k, stored.group); }

  /// Takes the hinted group size, unless the scales count other groups along `axis`.
  void findGroup(const std::string &scales, size_t axis, int64_t fallback) {
    const int64_t hint = hints.group > 0 ? hints.group : weight.declaredGroup != 0 ? weight.declaredGroup : fallback;
    stored.group = std::min(hint, k);
    if (const StoredTensor *tensor = tensors.find(scales); tensor && tensor->shape.size() == 2)
      if (const int64_t count = tensor->shape[axis]; count > 0 && count != groups() && k % count == 0)
        stored.group = k / count;
  }

  /// Quantisers find 4-bit scales in 16 bits, also where a tool has since saved them in 32.
  void requireShortScales(const std::string &name, const CheckedTensors::Shape &shape) {
    stored.element = tensors.requireFloats(name, shape) == FloatKind::BF16 ? FloatKind::BF16 : FloatKind::F16;
  }

  const CheckedTensors &tensors;
  const WeightName &weight;
  const FormatHints hints;
  const int64_t n, k;
  WeightFormat stored;
};

/// `weight` [N, K], or [N] for a vector.
class Unquantised final : public Layout {
public:
  Unquantised(const CheckedTensors &tensors, const WeightName &weight) : Layout(tensors, weight, {}) {
    stored.element = tensors.requireFloats(weight.name, weight.columns ? std::vector{n, k} : std::vector{n});
    if (const std::string scales = weight.sibling("weight_scale_inv"); weight.columns && tensors.find(scales))
      tensors.reject(weight.name, concat("is not FP8, and yet ", scales,
                                         " is stored. If the weights have had their "
                                         "scales applied, remove those tensors; if not, download the model again"));
  }

  WeightRows read(int64_t firstRow, int64_t rows) const override {
    WeightRows result = blank(rows);
    result.values = tensors.readFloats(weight.name, {firstRow, rows, 0, k});
    return result;
  }

  std::string scalesName() const override { return {}; }
};

/// Both have `qzeros` [K / g, N / 8] and `scales` [K / g, N]. AWQ's `qweight` is [K, N / 8], and GPTQ's [K / 8, N].
class AwqOrGptq final : public Layout {
public:
  AwqOrGptq(const CheckedTensors &tensors, const WeightName &weight, const FormatHints &hints)
      : Layout(tensors, weight, hints) {
    const CheckedTensors::Shape awqShape = {k, wordsFor(n)};
    const CheckedTensors::Shape gptqShape = {wordsFor(k), n};
    isGptq = !tensors.hasShape(codes, awqShape) &&
             (tensors.hasShape(codes, gptqShape) || tensors.find(weight.sibling("g_idx")));
    findGroup(scales, 0, k);
    tensors.requireWords(codes, isGptq ? gptqShape : awqShape);
    if (tensors.find(zeros) || !isGptq || !hints.claimsSymmetry)
      tensors.requireWords(zeros, {groups(), wordsFor(n)});
    requireShortScales(scales, {groups(), n});
  }

  WeightRows read(int64_t firstRow, int64_t rows) const override {
    WeightRows result = blank(rows);
    const auto readAcrossRows = [&](const std::string &name, int64_t length, std::vector<uint8_t> &to,
                                    uint32_t shortage) {
      const int64_t firstWord = firstRow / kNibblesPerWord;
      auto words = tensors.read<uint32_t>(name, {0, length, firstWord, wordsFor(firstRow + rows) - firstWord});
      for (uint32_t &word : words)
        word += shortage;
      unpackAcrossRows(transposed(words, length), length, firstRow, isGptq ? kPlainOrder : kAwqOrder, to);
    };
    if (isSymmetric())
      std::ranges::fill(result.zeros, kMiddle);
    else
      readAcrossRows(zeros, groups(), result.zeros, isGptq && hints.hasShortZeros ? 0x11111111 : 0);
    result.scales = transposed(tensors.readFloats(scales, {0, groups(), firstRow, rows}), groups());
    if (!isGptq) {
      readAcrossRows(codes, k, result.codes, 0);
      return result;
    }
    const auto words = tensors.read<uint32_t>(codes, {0, wordsFor(k), firstRow, rows});
    unpackAlongRows(transposed(words, wordsFor(k)), k, result.codes);
    return result;
  }

  std::string scalesName() const override { return scales; }

private:
  /// Symmetric releases store their 8 as a 7 or an 8, under either version's label. But `sym` is also the default of
  /// the tools that save configs, so zero points that vary are real ones.
  bool isSymmetric() const {
    if (!isGptq || !hints.claimsSymmetry)
      return false;
    if (!tensors.find(zeros))
      return true;
    std::vector<uint8_t> firstGroup(n);
    unpackAlongRows(tensors.read<uint32_t>(zeros, {0, 1, 0, wordsFor(n)}), n, firstGroup);
    return std::ranges::count(firstGroup, firstGroup.front()) == n;
  }

  const std::string codes = weight.sibling("qweight"), zeros = weight.sibling("qzeros"),
                    scales = weight.sibling("scales");
  bool isGptq;
};

/// `weight_packed` [N, K / 8] and `weight_scale` [N, K / g]. If asymmetric, also `weight_zero_point`: [N / 8, K / g]
/// in nibbles, or from early versions [N, K / g] in signed bytes.
class CompressedTensors final : public Layout {
public:
  CompressedTensors(const CheckedTensors &tensors, const WeightName &weight, const FormatHints &hints)
      : Layout(tensors, weight, hints) {
    findGroup(scales, 1, k);
    tensors.requireWords(codes, {n, wordsFor(k)});
    requireShortScales(scales, {n, groups()});
    if (hasByteZeros())
      tensors.require(zeros, {n, groups()});
    else if (tensors.find(zeros) || hints.isAsymmetric)
      tensors.requireWords(zeros, {wordsFor(n), groups()});
  }

  WeightRows read(int64_t firstRow, int64_t rows) const override {
    WeightRows result = blank(rows);
    unpackAlongRows(tensors.read<uint32_t>(codes, {firstRow, rows, 0, wordsFor(k)}), k, result.codes);
    result.scales = tensors.readFloats(scales, {firstRow, rows, 0, groups()});
    if (hasByteZeros()) {
      std::ranges::transform(tensors.read<uint8_t>(zeros, {firstRow, rows, 0, groups()}), result.zeros.begin(),
                             [](uint8_t zero) { return (zero + kMiddle) & 15; });
    } else if (tensors.find(zeros)) {
      const int64_t firstWord = firstRow / kNibblesPerWord;
      unpackAcrossRows(tensors.read<uint32_t>(zeros, {firstWord, wordsFor(firstRow + rows) - firstWord, 0, groups()}),
                       groups(), firstRow, kPlainOrder, result.zeros);
    } else {
      std::ranges::fill(result.zeros, kMiddle);
    }
    return result;
  }

  std::string scalesName() const override { return scales; }

private:
  bool hasByteZeros() const { return tensors.find(zeros) && tensors.find(zeros)->dtype == "I8"; }

  const std::string codes = weight.sibling("weight_packed"), zeros = weight.sibling("weight_zero_point"),
                    scales = weight.sibling("weight_scale");
};

/// `weight` [N, K] in e4m3, with a scale for each block, for each row, or for the whole matrix.
class Fp8 final : public Layout {
public:
  Fp8(const CheckedTensors &tensors, const WeightName &weight, const FormatHints &hints)
      : Layout(tensors, weight, hints) {
    stored.coding = Coding::Fp8;
    tensors.require(weight.name, {n, k});
    const auto isShaped = [&](const CheckedTensors::Shape &shape) { return tensors.hasShape(scales, shape); };
    const bool hasOneScale = isShaped({}) || isShaped({1}) || isShaped({1, 1});
    if (hasOneScale || isShaped({n}) || isShaped({n, 1})) {
      blockRows = hasOneScale ? n : 1;
      stored.group = k;
      tensors.requireFloats(scales, tensors.find(scales)->shape);
      return;
    }
    findGroup(scales, 1, 128);
    const CheckedTensors::Shape modelOptShape = {divideUp(n, blockRows), 1, groups(), 1};
    isOneColumn = isShaped(modelOptShape);
    tensors.requireFloats(scales, isOneColumn ? modelOptShape : std::vector{divideUp(n, blockRows), groups()});
    if (stored.group % 16 != 0 && groups() > 1)
      tensors.reject(scales, concat("is for blocks ", stored.group, " wide, and mlac reads multiples of 16"));
  }

  WeightRows read(int64_t firstRow, int64_t rows) const override {
    WeightRows result = blank(rows);
    result.codes = tensors.read<uint8_t>(weight.name, {firstRow, rows, 0, k});
    if (std::ranges::count_if(result.codes, [](uint8_t code) { return (code & 0x7fU) == 0x7fU; }) > 0)
      tensors.reject(weight.name, "holds a NaN. Download it again");
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t block = (firstRow + row) / blockRows;
      const Window window = isOneColumn ? Window{block * groups(), groups(), 0, 1} : Window{block, 1, 0, groups()};
      std::ranges::copy(tensors.readFloats(scales, window), &result.scales[row * groups()]);
    }
    return result;
  }

  std::string scalesName() const override { return scales; }

  /// Despite its name, `weight_scale_inv` multiplies too.
  static const char *scalesLeaf(const CheckedTensors &tensors, const WeightName &weight) {
    return tensors.find(weight.sibling("weight_scale")) ? "weight_scale" : "weight_scale_inv";
  }

private:
  const std::string scales = weight.sibling(scalesLeaf(tensors, weight));
  int64_t blockRows = hints.blockRows;
  bool isOneColumn = false;
};

enum class Kind : uint8_t { Unquantised, AwqOrGptq, CompressedTensors, Fp8 };

Kind kindOf(const CheckedTensors &tensors, const WeightName &weight) {
  if (!weight.columns)
    return Kind::Unquantised;
  const StoredTensor *plain = tensors.find(weight.name);
  const auto has = [&](const char *leaf) { return tensors.find(weight.sibling(leaf)) != nullptr; };
  // Scales without their codes also tell the format, so that the error names the tensor that is really missing.
  if (has("qweight") || (!plain && has("scales")))
    return Kind::AwqOrGptq;
  if (has("weight_packed") || (!plain && has("weight_shape")))
    return Kind::CompressedTensors;
  return plain && plain->dtype == "F8_E4M3" ? Kind::Fp8 : Kind::Unquantised;
}

} // namespace

bool hasTensorsFor(const CheckedTensors &tensors, const WeightName &weight) {
  return tensors.find(weight.name) ||
         (weight.name.ends_with(".weight") &&
          (tensors.find(weight.sibling("qweight")) || tensors.find(weight.sibling("weight_packed"))));
}

bool isPartOf(const CheckedTensors &tensors, const WeightName &weight, std::string_view leaf) {
  if (leaf == "weight" || leaf == "weight_shape" || leaf == "g_idx" || leaf == "weight_g_idx")
    return true;
  switch (kindOf(tensors, weight)) {
  case Kind::AwqOrGptq:
    return leaf == "qweight" || leaf == "qzeros" || leaf == "scales";
  case Kind::CompressedTensors:
    return leaf == "weight_packed" || leaf == "weight_scale" || leaf == "weight_zero_point";
  case Kind::Fp8:
    return leaf == Fp8::scalesLeaf(tensors, weight);
  case Kind::Unquantised:
    break;
  }
  const StoredTensor *plain = tensors.find(weight.name);
  const bool mayBeFp8 = !plain || plain->dtype.empty(); // an index does not say
  return mayBeFp8 && (leaf == "weight_scale" || leaf == "weight_scale_inv");
}

std::unique_ptr<StoredWeight> findWeight(const CheckedTensors &tensors, const WeightName &weight,
                                         const HintSource &hints) {
  switch (kindOf(tensors, weight)) {
  case Kind::AwqOrGptq:
    return std::make_unique<AwqOrGptq>(tensors, weight, hints(weight, Coding::Int4));
  case Kind::CompressedTensors:
    return std::make_unique<CompressedTensors>(tensors, weight, hints(weight, Coding::Int4));
  case Kind::Fp8:
    return std::make_unique<Fp8>(tensors, weight, hints(weight, Coding::Fp8));
  case Kind::Unquantised:
    break;
  }
  // Integers are the codes of a format that mlac lacks. The config can name that better than the tensor's shape.
  if (const StoredTensor *plain = tensors.find(weight.name);
      plain && (plain->dtype.starts_with('I') || plain->dtype.starts_with('U'))) {
    hints(weight, Coding::Int4);
    if (tensors.find(weight.sibling("biases")))
      tensors.reject(weight.name, "is quantised by MLX, whose format mlac does not read");
  }
  return std::make_unique<Unquantised>(tensors, weight);
}

} // namespace mlac
