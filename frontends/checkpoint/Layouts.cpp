#include "frontends/checkpoint/Layouts.h"

#include "support/Arithmetic.h"
#include "support/Error.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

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

/// The first of the layer's tensors `leaves` that is stored, or else `otherwise`.
std::string firstStored(const CheckedTensors &tensors, const WeightName &weight, std::span<const char *const> leaves,
                        const char *otherwise) {
  const auto found = std::ranges::find_if(leaves, [&](const char *leaf) { return tensors.find(weight.sibling(leaf)); });
  return weight.sibling(found == leaves.end() ? otherwise : *found);
}

/// What the scales of FP8 and FP4 are called. Despite its name, `weight_scale_inv` multiplies too.
constexpr std::array kScaleLeaves = {"weight_scale", "weight_scale_inv", "scale"};
/// NVFP4's scale for the whole matrix. ModelOpt's multiplies, and that of compressed-tensors divides.
constexpr std::array kFactorLeaves = {"weight_scale_2", "weight_global_scale"};

bool holdsOneValue(const CheckedTensors &tensors, const std::string &name) {
  return tensors.hasShape(name, {}) || tensors.hasShape(name, {1}) || tensors.hasShape(name, {1, 1});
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

  void requireWholeSteps(const std::string &scales) const {
    if (stored.group % 16 != 0 && groups() > 1)
      tensors.reject(scales, concat("is for blocks ", stored.group, " wide, and mlac reads multiples of 16"));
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

/// [tokens, experts of each], in integers that f32 must hold exactly.
class ExpertTable final : public Layout {
public:
  ExpertTable(const CheckedTensors &tensors, const WeightName &weight)
      : Layout(tensors, weight, {}), dtype(tensors.require(weight.name, {n, k}).dtype) {
    if (dtype != "I64" && dtype != "I32" && dtype != "F32")
      tensors.reject(weight.name, concat("holds ", dtype, ", and mlac reads I64, I32 or F32 there"));
  }

  WeightRows read(int64_t firstRow, int64_t rows) const override {
    const Window window = {firstRow, rows, 0, k};
    WeightRows result = blank(rows);
    if (dtype == "F32")
      result.values = tensors.readFloats(weight.name, window);
    else if (dtype == "I32")
      widen(tensors.read<int32_t>(weight.name, window), result.values);
    else
      widen(tensors.read<int64_t>(weight.name, window), result.values);
    return result;
  }

  std::string scalesName() const override { return {}; }

private:
  void widen(const auto &integers, std::vector<float> &to) const {
    constexpr int64_t kLargestExact = 1 << 24;
    std::ranges::transform(integers, to.begin(), [&](int64_t value) {
      if (value < -kLargestExact || value > kLargestExact)
        tensors.reject(weight.name, concat("holds ", value, ", which is no expert. Download it again"));
      return static_cast<float>(value);
    });
  }

  const std::string dtype;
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
    const bool hasOneScale = holdsOneValue(tensors, scales);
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
    requireWholeSteps(scales);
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

  /// DeepSeek-V4 has no "model." before its layers, and names of its own within them.
  static std::string scalesOf(const CheckedTensors &tensors, const WeightName &weight) {
    return firstStored(tensors, weight, kScaleLeaves,
                       weight.name.starts_with("layers.") ? "scale" : "weight_scale_inv");
  }

private:
  const std::string scales = scalesOf(tensors, weight);
  int64_t blockRows = hints.blockRows;
  bool isOneColumn = false;
};

/// The names of an FP4 weight's tensors. Those that are not stored have their usual names.
struct Fp4Tensors {
  Fp4Tensors(const CheckedTensors &tensors, const WeightName &weight)
      : codes(codesOf(tensors, weight)),
        scales(firstStored(tensors, weight, kScaleLeaves, tensors.holds(codes, "I8") ? "scale" : "weight_scale")),
        factor(firstStored(tensors, weight, kFactorLeaves, kFactorLeaves[codes == weight.name ? 0 : 1])),
        coding(tensors.find(factor) || tensors.holds(scales, "F8_E4M3") ? Coding::Nvfp4 : Coding::Mxfp4) {}

  static std::string codesOf(const CheckedTensors &tensors, const WeightName &weight) {
    return tensors.find(weight.sibling("weight_packed")) ? weight.sibling("weight_packed") : weight.name;
  }

  /// Other formats have codes in bytes too, but wider scales.
  static bool areStored(const CheckedTensors &tensors, const WeightName &weight) {
    if (!tensors.holdsBytes(codesOf(tensors, weight)))
      return false;
    const Fp4Tensors names(tensors, weight);
    if (!tensors.find(names.scales))
      return tensors.hasShape(names.codes, {weight.rows, divideUp(weight.columns.value_or(1), 2)});
    return names.coding == Coding::Nvfp4 || tensors.holds(names.scales, "F8_E8M0") || tensors.holds(names.scales, "U8");
  }

  std::string codes, scales, factor;
  Coding coding;
};

/// e2m1 codes [N, K / 2] with the even column in the low nibble, and scales [N, K / g] of one byte: an exponent in
/// MXFP4, and in NVFP4 an e4m3, beside one float for the matrix.
class Fp4 final : public Layout {
public:
  Fp4(const CheckedTensors &tensors, const WeightName &weight, Fp4Tensors parts)
      : Layout(tensors, weight, {}), names(std::move(parts)) {
    stored.coding = names.coding;
    tensors.require(names.codes, {n, divideUp(k, 2)});
    findGroup(names.scales, 1, usualGroupOf(stored.coding));
    const std::string &dtype = tensors.require(names.scales, {n, groups()}).dtype;
    requireWholeSteps(names.scales);
    if (stored.coding == Coding::Mxfp4)
      return;
    if (dtype != "F8_E4M3")
      tensors.reject(names.scales, concat("holds ", dtype, ", and NVFP4 has F8_E4M3 there"));
    tensors.requireFloats(names.factor, holdsOneValue(tensors, names.factor) ? tensors.find(names.factor)->shape
                                                                             : CheckedTensors::Shape());
  }

  WeightRows read(int64_t firstRow, int64_t rows) const override {
    WeightRows result = blank(rows);
    const int64_t rowBytes = divideUp(k, 2);
    const std::vector<uint8_t> pairs = tensors.read<uint8_t>(names.codes, {firstRow, rows, 0, rowBytes});
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t *from = &pairs[row * rowBytes];
      uint8_t *codes = &result.codes[row * k];
      for (int64_t i = 0; i < k; ++i)
        codes[i] = from[i / 2] >> 4 * (i % 2) & 15U;
    }
    result.scales = tensors.readFloats(names.scales, {firstRow, rows, 0, groups()});
    if (stored.coding == Coding::Nvfp4)
      std::ranges::fill(result.factors, readFactor());
    return result;
  }

  std::string scalesName() const override { return names.scales; }

private:
  float readFactor() const {
    const float value = tensors.readFloats(names.factor, {0, 1, 0, 1}).front();
    if (!std::isfinite(value))
      tensors.reject(names.factor, "holds a NaN or an infinity. Download it again");
    return names.factor.ends_with(kFactorLeaves[0]) ? value : 1 / value;
  }

  const Fp4Tensors names;
};

enum class Kind : uint8_t { Unquantised, ExpertTable, AwqOrGptq, CompressedTensors, Fp8, Fp4 };

Kind kindOf(const CheckedTensors &tensors, const WeightName &weight) {
  if (!weight.columns)
    return Kind::Unquantised;
  if (weight.isExpertTable())
    return Kind::ExpertTable;
  if (Fp4Tensors::areStored(tensors, weight))
    return Kind::Fp4;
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
  const std::string name = weight.sibling(leaf);
  switch (kindOf(tensors, weight)) {
  case Kind::AwqOrGptq:
    return leaf == "qweight" || leaf == "qzeros" || leaf == "scales";
  case Kind::CompressedTensors:
    return leaf == "weight_packed" || leaf == "weight_scale" || leaf == "weight_zero_point" ||
           (leaf == "weight_global_scale" && tensors.holds(name, "")); // an index does not say which codes these are
  case Kind::Fp8:
    return name == Fp8::scalesOf(tensors, weight);
  case Kind::Fp4: {
    const Fp4Tensors parts(tensors, weight);
    return name == parts.codes || name == parts.scales || name == parts.factor;
  }
  case Kind::ExpertTable:
  case Kind::Unquantised:
    break;
  }
  const StoredTensor *plain = tensors.find(weight.name);
  const bool mayHaveScales = !plain || plain->dtype.empty(); // an index does not say
  return mayHaveScales && (std::ranges::count(kScaleLeaves, leaf) > 0 || std::ranges::count(kFactorLeaves, leaf) > 0);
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
  case Kind::Fp4: {
    Fp4Tensors parts(tensors, weight);
    hints(weight, parts.coding); // the tensors say everything, but the config may refuse a variant
    return std::make_unique<Fp4>(tensors, weight, std::move(parts));
  }
  case Kind::ExpertTable:
    return std::make_unique<ExpertTable>(tensors, weight);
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
