#include "frontends/checkpoint/RandomTensors.h"

#include "support/Arithmetic.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace mlac {
namespace {

template <class T, class FromBits> void fillWindow(uint64_t key, const Window &window, T *to, FromBits fromBits) {
  for (uint64_t row = window.firstRow; std::cmp_less(row, window.firstRow + window.rows); ++row)
    for (int64_t column = 0; column < window.columns; ++column)
      *to++ = fromBits(static_cast<uint32_t>(mixBits(key, (row << 32) + window.firstColumn + column)));
}

} // namespace

uint64_t RandomTensors::keyOf(const std::string &name) const {
  uint64_t key = mixBits(seed, 0);
  for (const char letter : name)
    key = mixBits(key, static_cast<unsigned char>(letter));
  return key;
}

template <class FromBits>
void RandomTensors::addCodes(const std::string &name, StoredTensor tensor, FromBits fromBits) {
  tensors[name] = {std::move(tensor), [key = keyOf(name), fromBits](const Window &window, void *to) {
                     fillWindow(key, window, static_cast<decltype(fromBits(0U)) *>(to), fromBits);
                   }};
}

void RandomTensors::addFloats(const std::string &name, std::vector<int64_t> shape, FloatKind element, float mean,
                              float spread) {
  const char *dtype = element == FloatKind::F32 ? "F32" : element == FloatKind::F16 ? "F16" : "BF16";
  tensors[name] = {{dtype, std::move(shape)}, [=, key = keyOf(name)](const Window &window, void *to) {
                     std::vector<float> values(window.rows * window.columns);
                     fillWindow(key, window, values.data(), [&](uint32_t bits) {
                       return mean + spread * (static_cast<float>(bits) * 0x1p-31F - 1);
                     });
                     narrowFloats(element, values, to);
                   }};
}

void RandomTensors::add(const WeightName &weight, WeightFormat format, bool isTable) {
  if (!weight.columns) {
    const bool isBias = weight.name.ends_with("bias");
    addFloats(weight.name, {weight.rows}, format.element, isBias ? 0 : 1, isBias ? 0.01F : 0.1F);
    return;
  }
  const int64_t k = *weight.columns;
  const float deviation = isTable ? 1 : 0.7F / std::sqrt(static_cast<float>(k));
  if (format.group == 0) {
    addFloats(weight.name, {weight.rows, k}, format.element, 0, deviation * std::numbers::sqrt3_v<float>);
    return;
  }
  if (isFp4(format.coding))
    return addFp4(weight, format, deviation);
  const int64_t groups = divideUp(k, format.group);
  if (format.coding == Coding::Fp8) {
    const float scale = deviation / 0.598F; // the deviation of the codes below 2
    addCodes(weight.name, {"F8_E4M3", {weight.rows, k}},
             [](uint32_t bits) { return static_cast<uint8_t>(bits & 0xbfU); });
    addFloats(weight.sibling("weight_scale_inv"), {divideUp(weight.rows, 128), groups}, format.element, scale,
              scale / 4);
    return;
  }
  const int64_t words = divideUp(weight.rows, 8);
  const float scale = deviation / 4.64F; // the deviation of a code from 0 to 15, less a zero point of 7 or 8
  addCodes(weight.sibling("qweight"), {"I32", {k, words}}, [](uint32_t bits) { return bits; });
  addCodes(weight.sibling("qzeros"), {"I32", {groups, words}},
           [](uint32_t bits) { return 0x77777777U + (bits & 0x11111111U); });
  addFloats(weight.sibling("scales"), {groups, weight.rows}, format.element, scale, scale / 4);
}

void RandomTensors::addFp4(const WeightName &weight, WeightFormat format, float deviation) {
  const int64_t k = weight.columns.value_or(1);
  const std::vector<int64_t> shape = {weight.rows, divideUp(k, format.group)};
  const float scale = deviation / 2.926F; // the deviation of all codes
  addCodes(weight.name, {"U8", {weight.rows, divideUp(k, 2)}},
           [](uint32_t bits) { return static_cast<uint8_t>(bits); });
  if (format.coding == Coding::Nvfp4) {
    const float factor = scale / 187.6F; // the root mean square of the scales, which run from 128 to 240
    addCodes(weight.sibling("weight_scale"), {"F8_E4M3", shape},
             [](uint32_t bits) { return static_cast<uint8_t>(0x70U | (bits & 7U)); });
    addFloats(weight.sibling("weight_scale_2"), {}, FloatKind::F32, factor, factor / 16);
    return;
  }
  // The powers of two on either side of the scale, in the shares that give its square.
  const int exponent = std::ilogb(scale);
  const double upperShare = (std::pow(std::scalbn(scale, -exponent), 2) - 1) / 3;
  addCodes(weight.sibling("weight_scale"), {"U8", shape},
           [=](uint32_t bits) { return static_cast<uint8_t>(127 + exponent + (bits * 0x1p-32 < upperShare ? 1 : 0)); });
}

void RandomTensors::addExpertTable(const WeightName &table, int64_t experts) {
  const int64_t chosen = table.columns.value_or(1);
  const uint64_t stride = std::max<int64_t>(experts / chosen, 1);
  tensors[table.name] = {{"I32", {table.rows, chosen}}, [=, key = keyOf(table.name)](const Window &window, void *to) {
                           for (int64_t i = 0; i < window.rows * window.columns; ++i) {
                             const uint64_t first = mixBits(key, window.firstRow + i / window.columns) % experts;
                             static_cast<int *>(to)[i] = static_cast<int>(
                                 (first + (window.firstColumn + i % window.columns) * stride) % experts);
                           }
                         }};
}

void RandomTensors::addActOrder(const WeightName &weight, int64_t group, const std::string &orderName) {
  const int64_t k = weight.columns.value_or(1);
  // A stride that shares no factor with K visits every column once.
  auto stride = static_cast<int64_t>(keyOf(orderName) % k) + 1;
  while (std::gcd(stride, k) != 1)
    ++stride;
  tensors[weight.sibling("g_idx")] = {{"I32", {k}}, [=](const Window &window, void *to) {
                                        for (int64_t i = 0; i < window.rows; ++i)
                                          static_cast<int *>(to)[i] =
                                              static_cast<int>((window.firstRow + i) * stride % k / group);
                                      }};
}

const StoredTensor *RandomTensors::find(const std::string &name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second.tensor;
}

void RandomTensors::read(const std::string &name, const Window &window, void *to) const {
  tensors.at(name).fill(window, to);
}

} // namespace mlac
