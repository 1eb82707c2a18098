// A product of FP8 weights and an input, both as 16-bit integers, of which x86 multiplies twice as many as of f32.
//
// A channel's run is multiplied by the power of two that puts its largest weight between 2,048 and 3,840, so weights
// down to 1/256 of that one stay exact. An input's run reaches 8,128, and 64 * 3,840 * 8,128 < 2^31.
#include "codegen/cpu/Product.h"

using namespace mlir;

namespace mlac::cpu {
namespace {

using enum Processor::ByteProducts;

constexpr double kLeastTopWeight = 2048, kTopInput = 8128;
/// The columns of FP8 weights in a cache line.
constexpr int64_t kLineColumns = kLineBytes / kLanes;

/// The nearest integer, in the low half of each word.
Number roundedBits(Number values) { return (values + kRounder).bitsAs(values.builder().getI32Type()); }

/// For each channel, the power of two at or below its largest fraction.
Number topPowers(LinearKernel &kernel, Pointer codes, int64_t columns) {
  Number top = codes.load(kLineBytes) & 0x7f; // magnitudes have the order of their codes
  for (int64_t line = 1; line < columns / kLineColumns; ++line)
    top = greater(top, (codes + line * kLineBytes).load(kLineBytes) & 0x7f);
  for (int64_t half = kLineBytes / 2; half >= kLanes; half /= 2)
    top = greater(top.shuffle(top, llvm::to_vector(llvm::seq(half))),
                  top.shuffle(top, llvm::to_vector(llvm::seq(half, 2 * half))));
  const Number bits = fp8Fractions(kernel, greater(top, 1)).bitsAs(kernel.builder.getI32Type());
  return (bits & 0x7f800000).bitsAs(kernel.builder.getF32Type());
}

/// Adds the two products of each word's halves.
Number addPairs(Processor::ByteProducts kind, Number sum, Number weights, Number inputs) {
  const Type i16 = sum.builder().getI16Type();
  if (kind == Vnni)
    return intrinsic("llvm.x86.avx512.vpdpwssd.512", sum, {sum, weights.recut(i16), inputs.recut(i16)});
  return sum + intrinsic(kind == Avx2 ? "llvm.x86.avx2.pmadd.wd" : "llvm.x86.avx512.pmaddw.d.512", sum,
                         {weights.recut(i16), inputs.recut(i16)});
}

/// `weights` are [2 columns, channel, 2].
void addRows(LinearKernel &kernel, Pointer weights, Number scales, Pointer inputs, Pointer sums, int64_t height) {
  const Type i32 = kernel.builder.getI32Type();
  const int64_t columns = runColumnsOf(kernel);
  const int64_t lanes = kernel.processor.hasWideRegisters() ? kLanes : kLanes / 2;
  const int64_t parts = kLanes / lanes;
  const auto inputOf = [&](int64_t row) { return inputs + row * wordsOfWordRun(columns); };
  const Numbers zeros(height * parts, kernel.index(0).as(i32).spread(lanes));
  const Numbers totals = loop(kernel.index(0), kernel.index(columns / 2), 1, zeros, [&](Number step, Numbers sofar) {
    for (int64_t row = 0; row < height; ++row) {
      const Number pair = (inputOf(row) + step).as(i32).load().as(i32).spread(lanes);
      for (int64_t part = 0; part < parts; ++part) {
        Number &sum = sofar[row * parts + part];
        sum = addPairs(kernel.processor.byteProducts, sum, (weights + step * kLanes + part * lanes).load(lanes), pair);
      }
    }
    return sofar;
  });
  for (int64_t row = 0; row < height; ++row) {
    const Number total = totals[row * parts].shuffle(totals[(row + 1) * parts - 1], llvm::to_vector(llvm::seq(kLanes)));
    const Pointer sum = sums + row * kLanes;
    sum.store(sum.load(kLanes) + total.as(scales.element()) * scales * (inputOf(row) + columns / 2).load());
  }
}

} // namespace

void roundToWords(Pointer input, int64_t columns, Pointer output) {
  const Number values = input.load(columns);
  const Type i16 = values.builder().getI16Type();
  const Number scale = greater(greater(values, values * -1).largest() * (1 / kTopInput), 0x1p-126);
  output.as(i16).store(roundedBits(values * (scale.like(1) / scale)));
  (output + columns / 2).store(scale + (values * 0).sum()); // a NaN must reach the sums
}

RunProduct unpackForWords(LinearKernel &kernel, const Strip &strip, Number run) {
  const int64_t columns = runColumnsOf(kernel);
  const Pointer codes = strip.values + run * (columns * kLanes);
  const Pointer weights = kernel.stackArray(kernel.builder.getI32Type(), columns / 2 * kLanes);
  const Number powers = topPowers(kernel, codes, columns);
  const Number factors = kernel.real(kLeastTopWeight) / powers;
  repeat(kernel.index(columns / kLineColumns), [&](Number line) {
    const Pointer first = codes + line * kLineBytes;
    prefetchWeights(kernel, first, kLineBytes);
    const auto wordsOf = [&](int64_t column) {
      return roundedBits(fp8Fractions(kernel, (first + column * kLanes).load(kLanes)) * factors);
    };
    for (int64_t pair = 0; pair < kLineColumns / 2; ++pair)
      (weights + (line * (kLineColumns / 2) + pair) * kLanes)
          .store((wordsOf(2 * pair) & 0xffff) | wordsOf(2 * pair + 1) << 16);
  });
  const Number scales =
      byteScales(kernel, strip, run * columns / kernel.spec.group) * (powers * (kFp8Factor / kLeastTopWeight));
  return [=, &kernel](Pointer inputs, Pointer sums, int64_t height) {
    addRows(kernel, weights, scales, inputs, sums, height);
  };
}

} // namespace mlac::cpu
