#include "frontends/checkpoint/RandomTensors.h"

#include "runtime/support/Arithmetic.h"

#include <cmath>
#include <numbers>
#include <utility>

namespace mlac {
namespace {

/// The output function of the SplitMix64 generator, at position `index` of the stream `key`.
uint64_t mix(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

} // namespace

uint64_t RandomTensors::keyOf(const std::string &name) const {
  uint64_t key = mix(seed, 0);
  for (const char letter : name)
    key = mix(key, static_cast<unsigned char>(letter));
  return key;
}

void RandomTensors::addFloats(const std::string &name, std::vector<int64_t> shape, FloatKind element, float mean,
                              float spread) {
  const char *dtype = element == FloatKind::F32 ? "F32" : element == FloatKind::F16 ? "F16" : "BF16";
  tensors[name] = {{dtype, std::move(shape)}, keyOf(name), element, mean, spread, false};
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
  const AwqTensors names(weight.name);
  const int64_t groups = divideUp(k, format.group);
  const int64_t words = divideUp(weight.rows, 8);
  const float scale = deviation / 4.64F; // the deviation of a code from 0 to 15, less a zero point of 7 or 8
  tensors[names.codes] = {{"I32", {k, words}}, keyOf(names.codes), std::nullopt, 0, 0, false};
  tensors[names.zeros] = {{"I32", {groups, words}}, keyOf(names.zeros), std::nullopt, 0, 0, true};
  addFloats(names.scales, {groups, weight.rows}, format.element, scale, scale / 4);
}

const StoredTensor *RandomTensors::find(const std::string &name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second.tensor;
}

void RandomTensors::read(const std::string &name, const Window &window, void *to) const {
  const Entry &entry = tensors.at(name);
  const auto fill = [&](auto *elements, auto fromBits) {
    for (uint64_t row = window.firstRow; std::cmp_less(row, window.firstRow + window.rows); ++row)
      for (int64_t column = 0; column < window.columns; ++column)
        *elements++ = fromBits(static_cast<uint32_t>(mix(entry.key, (row << 32) + window.firstColumn + column)));
  };
  if (!entry.element) {
    fill(static_cast<uint32_t *>(to),
         [&](uint32_t bits) { return entry.isZeroPoints ? 0x77777777U + (bits & 0x11111111U) : bits; });
    return;
  }
  std::vector<float> values(window.rows * window.columns);
  fill(values.data(),
       [&](uint32_t bits) { return entry.mean + entry.spread * (static_cast<float>(bits) * 0x1p-31F - 1); });
  narrowFloats(*entry.element, values, to);
}

} // namespace mlac
