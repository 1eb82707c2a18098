#include "frontends/checkpoint/CheckedTensors.h"

#include "support/Arithmetic.h"
#include "support/Error.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace mlac {
namespace {

std::string describe(const std::vector<int64_t> &shape) {
  std::string text;
  for (const int64_t size : shape)
    text += concat(text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

} // namespace

void CheckedTensors::reject(const std::string &name, const std::string &why) const {
  fail(store.origin(), ": the tensor ", name, " ", why);
}

const StoredTensor &CheckedTensors::require(const std::string &name, const Shape &shape) const {
  const StoredTensor *tensor = find(name);
  if (!tensor)
    reject(name, "is missing. Check that the download is whole, and that the config is this model's");
  if (tensor->shape != shape)
    reject(name, concat("has the shape ", describe(tensor->shape), ", and the config implies ", describe(shape),
                        ". Check that the config is this model's"));
  return *tensor;
}

FloatKind CheckedTensors::floatKindOf(const std::string &name) const {
  const std::string &dtype = find(name)->dtype;
  if (dtype == "F8_E8M0")
    return FloatKind::F32;
  if (dtype != "F32" && dtype != "F16" && dtype != "BF16")
    reject(name, concat("holds ", dtype, ", and mlac reads F16, BF16 or F32 there"));
  return dtype == "F32" ? FloatKind::F32 : dtype == "F16" ? FloatKind::F16 : FloatKind::BF16;
}

FloatKind CheckedTensors::requireFloats(const std::string &name, const Shape &shape) const {
  require(name, shape);
  return floatKindOf(name);
}

void CheckedTensors::requireWords(const std::string &name, const Shape &shape) const {
  if (const std::string &dtype = require(name, shape).dtype; dtype != "I32" && dtype != "U32")
    reject(name, concat("holds ", dtype, ", and its format has I32 there"));
}

bool CheckedTensors::isAllZeros(const std::string &name) const {
  const auto &[dtype, shape] = *find(name);
  const int64_t element = bytesOfDtype(dtype);
  if (element == 0 || std::ranges::count(shape, 0) > 0)
    return element != 0;
  const int64_t columns = shape.size() > 1 ? shape.back() : 1;
  const int64_t rows = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()) / columns;
  const bool hasSignBit = dtype == "BF16" || (dtype.starts_with('F') && dtype != "F8_E8M0");
  // In pieces, since the first settles it for any sound tensor.
  const int64_t pieceRows = divideUp(64, columns);
  std::vector<uint8_t> bytes;
  for (int64_t row = 0; row < rows; row += pieceRows) {
    const Window window = {row, std::min(pieceRows, rows - row), 0, columns};
    bytes.resize(window.rows * columns * element);
    store.read(name, window, bytes.data());
    for (int64_t i = 0; i < std::ssize(bytes); ++i)
      if ((bytes[i] & (hasSignBit && (i + 1) % element == 0 ? 0x7fU : 0xffU)) != 0)
        return false;
  }
  return true;
}

std::vector<float> CheckedTensors::readFloats(const std::string &name, const Window &window) const {
  const std::string &dtype = find(name)->dtype;
  std::vector<float> values(window.rows * window.columns);
  if (dtype == "F8_E4M3") {
    std::ranges::transform(read<uint8_t>(name, window), values.begin(),
                           [](uint8_t bits) { return (bits & 0x7fU) == 0x7fU ? NAN : fromFloat8(bits); });
    return values;
  }
  if (dtype == "F8_E8M0" || dtype == "U8") { // an exponent alone
    std::ranges::transform(read<uint8_t>(name, window), values.begin(),
                           [](int exponent) { return std::ldexp(1.0F, exponent - 127); });
    return values;
  }
  const FloatKind kind = floatKindOf(name);
  std::vector<std::byte> stored(values.size() * bytesOf(kind));
  store.read(name, window, stored.data());
  widenFloats(kind, stored.data(), values);
  return values;
}

} // namespace mlac
