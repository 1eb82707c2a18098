// A product of 4-bit weights and an input in bytes, and the kernel that rounds the input for it.
//
// A lane's word has 8 codes of one channel. Masked, its low nibbles are four bytes for the even columns, and its high
// ones four for the odd. The input has its bytes in that order, so each half meets one word of it, in every lane.
// The zero points come off once for each group: sum((code - zero) * x) = sum(code * x) - zero * sum(x).
#include "codegen/cpu/Product.h"
#include "dialects/plan/Layouts.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlac::plan;

namespace mlac::cpu {
namespace {

using enum Processor::ByteProducts;
constexpr int64_t kScaleWord = 8, kSumWord = 9;

/// In each 32-bit lane, a running sum of the products of unsigned and signed bytes. Without VNNI it is kept as two
/// halves of 16 bits, which a run cannot overflow: 16 * 15 * 127 < 2^15.
class ByteSum {
public:
  ByteSum(Processor::ByteProducts kind, Number zeroWords)
      : kind(kind), sum(kind == Vnni ? zeroWords : zeroWords.recut(zeroWords.builder().getI16Type())) {}

  void add(Number codes, Number input) {
    const Type i8 = codes.builder().getI8Type();
    if (kind == Vnni) {
      sum = intrinsic("llvm.x86.avx512.vpdpbusd.512", sum, {sum, codes.recut(i8), input.recut(i8)});
    } else if (kind == Portable) {
      const Number pairs = codes.recut(sum.element());
      const Number inputs = input.recut(sum.element());
      sum = sum + (pairs & 0xff) * shiftSigned(inputs << 8, 8) + (pairs >> 8) * shiftSigned(inputs, 8);
    } else {
      sum = sum + intrinsic(kind == Avx2 ? "llvm.x86.avx2.pmadd.ub.sw" : "llvm.x86.avx512.pmaddubs.w.512", sum,
                            {codes.recut(i8), input.recut(i8)});
    }
  }

  Number total() const {
    if (kind == Vnni)
      return sum;
    const Number words = sum.recut(sum.builder().getI32Type());
    if (kind == Portable)
      return shiftSigned(words << 16, 16) + shiftSigned(words, 16);
    return intrinsic(kind == Avx2 ? "llvm.x86.avx2.pmadd.wd" : "llvm.x86.avx512.pmaddw.d.512", words,
                     {sum, sum.like(1)});
  }

private:
  /// The result has the type of `model`.
  static Number intrinsic(StringRef name, Number model, const Numbers &operands) {
    OpBuilder &builder = model.builder();
    const auto values = llvm::map_to_vector(operands, [](Number operand) { return operand.value(); });
    return {builder, LLVM::CallIntrinsicOp::create(builder, builder.getUnknownLoc(), model.value().getType(),
                                                   builder.getStringAttr(name), values)
                         ->getResult(0)};
  }

  Processor::ByteProducts kind;
  Number sum;
};

class ByteProduct {
public:
  ByteProduct(KernelBuilder &kernel, const Strip &strip, ArrayRef<Pointer> rows)
      : kernel(kernel), strip(strip), rows(rows), f32(kernel.builder.getF32Type()), i32(kernel.builder.getI32Type()),
        group(kernel.count("group")), lanes(kernel.processor.hasWideRegisters() ? kLanes : kLanes / 2) {
    if (group % kRunColumns != 0 || kernel.count("depth") % group != 0 || codingOf(kernel) != Coding::Int4)
      kernel.reject("takes bytes, and so needs 4-bit weights in whole groups of whole runs");
    for (int64_t first = 0; first < kLanes; first += lanes)
      parts.push_back(first);
  }

  Numbers emit() {
    Numbers pieces = multiply();
    if (lanes == kLanes)
      return pieces;
    Numbers sums;
    for (size_t row = 0; row < rows.size(); ++row)
      sums.push_back(pieces[row].shuffle(pieces[rows.size() + row], llvm::to_vector(llvm::seq(kLanes))));
    return sums;
  }

private:
  /// The sums of each row, for each part of the strip in turn.
  Numbers multiply() {
    const Numbers zeros(parts.size() * rows.size(), kernel.real(0, lanes));
    const int64_t runs = group / kRunColumns;
    return loop(kernel.index(0), kernel.index(kernel.count("depth") / group), 1, zeros,
                [&](Number index, const Numbers &start) {
                  const Pointer record = strip.groups + index * (3 * kLanes);
                  if (rows.size() == 1)
                    (record + kPrefetchBytes / 4).prefetch();
                  const Numbers scales = llvm::map_to_vector<4>(
                      parts, [&](int64_t part) { return (record.as(kernel.type("element")) + part).load(lanes); });
                  Numbers sums =
                      loop(index * runs, (index + 1) * runs, 1, start,
                           [&](Number run, const Numbers &sofar) { return multiplyRun(run, scales, sofar); });
                  for (const auto [number, part] : llvm::enumerate(parts)) {
                    const Number offsets = (record + (2 * kLanes + part)).load(lanes).as(f32) * scales[number];
                    for (const auto [row, input] : llvm::enumerate(rows)) {
                      Number &sum = sums[number * rows.size() + row];
                      sum = sum - offsets * (input + ((index * runs + (runs - 1)) * kRunWords + kSumWord)).load();
                    }
                  }
                  return sums;
                });
  }

  Numbers multiplyRun(Number run, const Numbers &scales, Numbers sums) {
    constexpr int64_t kWords = kRunColumns / kCodesPerWord;
    SmallVector<ByteSum> products(sums.size(),
                                  ByteSum(kernel.processor.byteProducts, kernel.index(0).as(i32).spread(lanes)));
    for (int64_t word = 0; word < kWords; ++word) {
      const Pointer line = strip.values.as(i32) + (run * kWords + word) * kLanes;
      (line + kPrefetchBytes / 4).prefetch();
      for (const auto [number, part] : llvm::enumerate(parts))
        for (const int64_t half : {0, 1}) {
          const Number codes = (line + part).load(lanes) >> 4 * half & 0x0f0f0f0f;
          for (const auto [row, input] : llvm::enumerate(rows))
            products[number * rows.size() + row].add(
                codes, (input.as(i32) + (run * kRunWords + (2 * word + half))).load().as(i32).spread(lanes));
        }
    }
    for (const auto [index, product] : llvm::enumerate(products)) {
      const Number inputScale = (rows[index % rows.size()] + (run * kRunWords + kScaleWord)).load();
      sums[index] = sums[index] + product.total().as(f32) * (scales[index / rows.size()] * inputScale);
    }
    return sums;
  }

  KernelBuilder &kernel;
  const Strip &strip;
  ArrayRef<Pointer> rows;
  Type f32, i32;
  int64_t group, lanes;
  SmallVector<int64_t, 2> parts; ///< narrow registers take a strip in two; these are their first channels
};

/// Returns the sum of the rounded values.
Number roundRun(Pointer input, Pointer output) {
  // Adding 1.5 * 2^23 rounds to an integer, which then stands in the low bits.
  constexpr double kRounder = 0x1.8p23;
  const Number values = input.load(kRunColumns);
  OpBuilder &builder = values.builder();
  const Number scale = greater(greater(values, values * -1).largest() * (1.0 / 127), 0x1p-126);
  const Number rounded = values * (scale.like(1) / scale) + kRounder;
  const auto evenFirst =
      llvm::map_to_vector(llvm::seq(kRunColumns), [](int64_t i) { return i / 8 * 8 + i % 4 * 2 + i / 4 % 2; });
  output.as(builder.getI8Type()).store(rounded.shuffle(rounded, evenFirst).bitsAs(builder.getI32Type()));
  (output + kScaleWord).store(scale);
  return (rounded - kRounder).sum() * scale;
}

} // namespace

Numbers multiplyBytes(KernelBuilder &kernel, const Strip &strip, ArrayRef<Pointer> rows) {
  return ByteProduct(kernel, strip, rows).emit();
}

void emitRoundToBytes(KernelBuilder &kernel) {
  const int64_t runs = kernel.count("group") / kRunColumns;
  repeat(kernel.index(kernel.count("heads")), [&](Number head) {
    const Pointer input = kernel.rowOf("input", kernel.block(), head);
    const Pointer output = kernel.rowOf("output", kernel.block(), head);
    repeat(kernel.index(kernel.count("width") / kernel.count("group")), [&](Number group) {
      loop(group * runs, (group + 1) * runs, 1, {kernel.real(0)}, [&](Number run, const Numbers &sofar) -> Numbers {
        const Number sum = sofar[0] + roundRun(input + run * kRunColumns, output + run * kRunWords);
        (output + (run * kRunWords + kSumWord)).store(sum);
        return {sum};
      });
    });
  });
}

} // namespace mlac::cpu
