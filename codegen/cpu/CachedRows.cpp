#include "codegen/cpu/CachedRows.h"

using namespace mlir;
using namespace mlac::specs;

namespace mlac::cpu {
namespace {

int64_t biasOf(const RowCodes &codes) { return (int64_t{1} << (6 - codes.mantissaBits())) - 1; }
/// The distance between the subnormal codes.
double leastCodeOf(const RowCodes &codes) {
  return std::ldexp(1, static_cast<int>(1 - biasOf(codes) - codes.mantissaBits()));
}

Pointer scalesOf(KernelBuilder &kernel, const RowCodes &codes, Pointer head) {
  return (head.as(kernel.builder.getI8Type()) + codes.scalesAt()).as(kernel.builder.getF32Type());
}

/// No f32 on the way is subnormal, which would be slow.
Number decode(KernelBuilder &kernel, const RowCodes &codes, Number bytes, Number scale) {
  OpBuilder &builder = kernel.builder;
  const Type f32 = builder.getF32Type();
  const int64_t mantissa = codes.mantissaBits();
  if (kernel.processor.convertsHalves) { // with zeros before its exponent, a code is an f16 of a share of its value
    const Number half =
        shiftSigned(bytes.as(builder.getI16Type()) << 8, mantissa - 2) & (-0x8000 | 0x7f00 >> (mantissa - 2));
    return half.bitsAs(builder.getF16Type()).as(f32) * (scale * (1 << (15 - biasOf(codes))));
  }
  const Number word = bytes.as(builder.getI32Type());
  const Number rest = word & 0x7f;
  const Number normal = ((rest << (23 - mantissa)) + ((127 - biasOf(codes)) << 23)).bitsAs(f32);
  return choose(rest < 1 << mantissa, rest.as(f32) * leastCodeOf(codes), normal) *
         choose(word < 0x80, scale.spread(word.lanes()), scale * -1);
}

/// To nearest, ties to even. The values are within the codes' range.
Number encode(const RowCodes &codes, Number values) {
  const int64_t dropped = 23 - codes.mantissaBits();
  const Number word = values.bitsAs(values.builder().getI32Type());
  const Number rest = word & 0x7fffffff;
  const Number normal =
      (rest - ((127 - biasOf(codes)) << 23) + ((1 << (dropped - 1)) - 1) + (rest >> dropped & 1)) >> dropped;
  const Number subnormal = (rest.bitsAs(values.element()) + kRounder * leastCodeOf(codes)).bitsAs(word.element());
  return (choose(rest < (128 - biasOf(codes)) << 23, subnormal, normal) & 0x7f) | (word >> 24 & 0x80);
}

} // namespace

Number CachedRows::load(Pointer head, Part part, Number column, int64_t lanes) const {
  const Number stored = (head.as(element) + column).load(lanes);
  if (!codes.exists)
    return stored;
  return decode(kernel, codes, stored, (scalesOf(kernel, codes, head) + (part == Part::Key ? 0 : 1)).load());
}

void CachedRows::widen(Pointer head, int64_t columns, Pointer to) const {
  const auto take = [&](Part part, int64_t first, int64_t end) {
    kernel.forVectors(end - first, [&](Number own, int64_t lanes) {
      (to + (own + first)).store(load(head, part, own + first, lanes));
    });
  };
  const int64_t seam = codes.exists ? std::min(codes.group, columns) : columns;
  take(Part::Key, 0, seam);
  if (seam < columns)
    take(Part::Value, seam, columns);
}

void CachedRows::prefetch(Pointer head, Number first, int64_t columns) const {
  for (int64_t column = 0; column < columns; column += 8 * kLineBytes / element.getIntOrFloatBitWidth())
    (head.as(element) + first + column).prefetch();
  if (codes.exists)
    scalesOf(kernel, codes, head).prefetch();
}

void emit(Kernel<EncodeRowsSpec> &kernel) {
  const RowCodes &codes = kernel.spec.codes;
  const auto encodeRun = [&](Number head, int64_t first, int64_t end) {
    const Pointer input = kernel.rowOf(kernel.pointers.input, kernel.block(), head) + first;
    const Pointer output = kernel.rowOf(kernel.pointers.output, kernel.block(), head).as(kernel.builder.getI8Type());
    const Number largest = loop(kernel.index(0), kernel.index(end - first), 1, {kernel.real(0)},
                                [&](Number column, const Numbers &sofar) -> Numbers {
                                  const Number value = (input + column).load();
                                  return {greater(sofar[0], greater(value, value * -1))};
                                })[0];
    const Number scale =
        greater(largest / codes.largestCode(), RowCodes::kLeastScale) + kernel.zeroIfFinite(input, end - first);
    kernel.forVectors(end - first, [&](Number column, int64_t lanes) {
      (output + first + column).store(encode(codes, (input + column).load(lanes) / scale));
    });
    return scale;
  };
  onlyIf(equals((kernel.positionOf(kernel.block()) + 1) % kernel.spec.tokensPerRow, 0), [&] {
    repeat(kernel.index(kernel.spec.grid.heads), [&](Number head) {
      const Pointer scales = scalesOf(kernel, codes, kernel.rowOf(kernel.pointers.output, kernel.block(), head));
      const Number keyScale = encodeRun(head, 0, std::min(codes.group, codes.width));
      scales.store(keyScale);
      (scales + 1).store(codes.hasTwoRuns() ? encodeRun(head, codes.group, codes.width) : keyScale);
    });
  });
}

} // namespace mlac::cpu
