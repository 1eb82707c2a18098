// A product of 4-bit weights and an input in bytes, and the kernel that rounds the input for it.
//
// A lane's word has 8 codes of one channel. Masked, its low nibbles are four bytes for the even columns, and its high
// ones four for the odd. The input has its bytes in that order, so each half meets one word of it, in every lane.
//
// Without VNNI, a lane sums a whole run in two halves of 16 bits. Each half takes up to 32 products, and
// 32 * 15 * 127 would overflow. So it starts at -8 times the sum of its inputs: it may wrap on the way, but ends as the
// sum of (code - 8) * x, and 32 * 8 * 127 < 2^15. What is left of the zero point comes off in f32:
//
//     sum((code - zero) * x) = sum((code - 8) * x) + (8 - zero) * sum(x)
//
// FP4 codes first become their levels, from 0 to 24, whose zero point is 12. Their runs have at most 32 columns, and
// 16 * (24 - 8) * 127 < 2^15.
#include "codegen/cpu/Product.h"
#include "dialects/plan/Layouts.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlac::specs;
using namespace mlac::plan;

namespace mlac::cpu {
namespace {

using enum Processor::ByteProducts;

/// The words that follow a run's bytes: their scale, the sum of the values that they stand for, and the two halves'
/// start.
enum RunWord : uint8_t { kScaleWord, kSumWord, kStartWord };
constexpr int64_t kMiddleCode = 8;

/// As fp4Levels, in one instruction where the processor can look bytes up in a table of 16.
Number lookUpLevels(Processor::ByteProducts kind, Number codes) {
  if (kind == Portable)
    return fp4Levels(codes);
  const Number bytes = codes.recut(codes.builder().getI8Type());
  const auto levels = llvm::map_to_vector(llvm::seq(bytes.lanes()), [](int64_t code) {
    return static_cast<int8_t>(2 * fromFloat4(code % 16) + kFp4ZeroLevel);
  });
  const auto type = cast<ShapedType>(bytes.value().getType());
  const Number table = bytes.make<LLVM::ConstantOp>(type, DenseElementsAttr::get(type, ArrayRef(levels)));
  return intrinsic(kind == Avx2 ? "llvm.x86.avx2.pshuf.b" : "llvm.x86.avx512.pshuf.b.512", bytes, {table, bytes})
      .recut(codes.element());
}

/// In each 32-bit lane, a running sum of the products of unsigned and signed bytes.
class ByteSum {
public:
  ByteSum(Processor::ByteProducts kind, Number start)
      : kind(kind), sum(kind == Vnni ? start.like(0) : start.recut(start.builder().getI16Type())) {}

  void add(Number codes, Number input) {
    const Type i8 = codes.builder().getI8Type();
    if (kind == Vnni) {
      sum = intrinsic("llvm.x86.avx512.vpdpbusd.512", sum, {sum, codes.recut(i8), input.recut(i8)});
    } else if (kind == Portable) {
      const Number pairs = codes.recut(sum.element());
      const Number inputs = input.recut(sum.element());
      sum = sum + (pairs & 0xff) * shiftSigned(inputs << 8, 8) + (pairs >> 8) * shiftSigned(inputs, 8);
    } else {
      sum = pinned(sum + intrinsic(kind == Avx2 ? "llvm.x86.avx2.pmadd.ub.sw" : "llvm.x86.avx512.pmaddubs.w.512", sum,
                                   {codes.recut(i8), input.recut(i8)}));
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
  /// An empty piece of assembly. Without it LLVM gathers the products first and adds them later, which spills them.
  static Number pinned(Number value) {
    OpBuilder &builder = value.builder();
    auto op = LLVM::InlineAsmOp::create(builder, builder.getUnknownLoc(), value.value().getType(), value.value(), "",
                                        "=v,0", /*has_side_effects=*/true, /*is_align_stack=*/false,
                                        LLVM::tailcallkind::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
    return {builder, op->getResult(0)};
  }

  Processor::ByteProducts kind;
  Number sum;
};

/// One run of a strip. Narrow registers take its channels in two parts.
class ByteRun {
public:
  ByteRun(LinearKernel &kernel, const Strip &strip, Number run)
      : kernel(kernel), f32(kernel.builder.getF32Type()), i32(kernel.builder.getI32Type()),
        steps(runColumnsOf(kernel) / 4), lanes(kernel.processor.hasWideRegisters() ? kLanes : kLanes / 2),
        parts(kLanes / lanes), words(strip.values.as(i32) + run * (steps / 2 * kLanes)) {
    if (bitsOf(codingOf(kernel)) != 4 || kernel.spec.group == 0)
      kernel.reject("takes bytes, and so needs 4-bit weights");
    const Number group = run / (kernel.spec.group / runColumnsOf(kernel));
    const int64_t middle = kernel.processor.byteProducts == Vnni ? 0 : kMiddleCode;
    if (isFp4(codingOf(kernel)))
      readFp4Group(strip, group, middle);
    else
      readInt4Group(strip, group, middle);
  }

  void addRow(Pointer input, Pointer sums) const {
    SmallVector<ByteSum> products(parts, startOf(input));
    forCodes([&](int64_t step, int64_t part, Number codes) { products[part].add(codes, wordOf(input + step)); });
    addScaled(products, input, sums);
  }

  /// Stores a byte for each code, as [step, channel, 4].
  void unpack(Pointer to) const {
    forCodes([&](int64_t step, int64_t part, Number codes) { (to + (step * kLanes + part * lanes)).store(codes); });
  }

  /// The same without the zero points, where a register holds the whole strip. Gives the scales.
  Number unpackSigned(Pointer to) const {
    const Type i8 = kernel.builder.getI8Type();
    const Number zeroBytes = (zeros.front() * 0x01010101).recut(i8);
    forCodes([&](int64_t step, int64_t, Number codes) {
      (to + step * kLanes).store((codes.recut(i8) - zeroBytes).recut(i32));
    });
    return scales.front();
  }

  void addRows(Pointer unpacked, Pointer inputs, Pointer sums, int64_t height) const {
    const auto inputOf = [&](int64_t row) { return inputs + row * wordsOfByteRun(4 * steps); };
    SmallVector<ByteSum> products;
    for (int64_t row = 0; row < height; ++row)
      products.append(parts, startOf(inputOf(row)));
    for (int64_t step = 0; step < steps; ++step) {
      const Numbers codes = llvm::map_to_vector<4>(
          llvm::seq(parts), [&](int64_t part) { return (unpacked + (step * kLanes + part * lanes)).load(lanes); });
      for (int64_t row = 0; row < height; ++row) {
        const Number word = wordOf(inputOf(row) + step);
        for (int64_t part = 0; part < parts; ++part)
          products[row * parts + part].add(codes[part], word);
      }
    }
    for (int64_t row = 0; row < height; ++row)
      addScaled(ArrayRef(products).slice(row * parts, parts), inputOf(row), sums + row * kLanes);
  }

private:
  void readInt4Group(const Strip &strip, Number group, int64_t middle) {
    const Pointer record = strip.groups + group * (3 * kLanes);
    (record + kPrefetchGroups * 3 * kLanes).prefetch();
    for (int64_t first = 0; first < kLanes; first += lanes) {
      scales.push_back((record.as(typeOf(kernel.builder.getContext(), kernel.spec.element)) + first).load(lanes));
      zeros.push_back((record + (2 * kLanes + first)).load(lanes).as(i32));
      offsets.push_back((kernel.real(static_cast<double>(middle)) - zeros.back().as(f32)) * scales.back());
    }
  }

  void readFp4Group(const Strip &strip, Number group, int64_t middle) {
    if (runColumnsOf(kernel) > kShortRun)
      kernel.reject("takes bytes for FP4 weights, and so needs 'run_columns' of at most 32");
    for (int64_t first = 0; first < kLanes; first += lanes) {
      scales.push_back(fp4Steps(kernel, strip, group, first, lanes));
      zeros.push_back(kernel.index(kFp4ZeroLevel).as(i32).spread(lanes));
      offsets.push_back(scales.back() * (middle - kFp4ZeroLevel));
    }
  }

  /// A step is four columns, which meet one word of the input.
  void forCodes(function_ref<void(int64_t step, int64_t part, Number codes)> visit) const {
    for (int64_t step = 0; step < steps; step += 2) {
      const Pointer line = words + step / 2 * kLanes;
      prefetchWeights(kernel, line, kLineBytes);
      for (int64_t part = 0; part < parts; ++part) {
        const Number packed = (line + part * lanes).load(lanes);
        for (const int64_t half : {0, 1}) {
          const Number codes = packed >> 4 * half & 0x0f0f0f0f;
          visit(step + half, part,
                isFp4(codingOf(kernel)) ? lookUpLevels(kernel.processor.byteProducts, codes) : codes);
        }
      }
    }
  }

  Number wordOf(Pointer place) const { return place.as(i32).load().as(i32).spread(lanes); }
  ByteSum startOf(Pointer input) const { return {kernel.processor.byteProducts, wordOf(input + (steps + kStartWord))}; }

  void addScaled(ArrayRef<ByteSum> products, Pointer input, Pointer sums) const {
    const Number inputSum = (input + (steps + kSumWord)).load();
    const Number inputScale = (input + (steps + kScaleWord)).load();
    for (int64_t part = 0; part < parts; ++part) {
      const Pointer sum = sums + part * lanes;
      sum.store(sum.load(lanes) + offsets[part] * inputSum +
                products[part].total().as(f32) * scales[part] * inputScale);
    }
  }

  LinearKernel &kernel;
  Type f32, i32;
  int64_t steps, lanes, parts;
  Pointer words;
  Numbers scales, zeros, offsets;
};

void roundRun(Pointer input, int64_t columns, Pointer output) {
  const Number values = input.load(columns);
  OpBuilder &builder = values.builder();
  const Type i32 = builder.getI32Type();
  const Number scale = greater(greater(values, values * -1).largest() * (1.0 / 127), 0x1p-126);
  const Number rounded = values * (scale.like(1) / scale) + kRounder;
  const Number bytes = rounded.bitsAs(i32).as(builder.getI8Type());
  const auto evenFirst =
      llvm::map_to_vector(llvm::seq(columns), [](int64_t i) { return i / 8 * 8 + i % 4 * 2 + i / 4 % 2; });
  output.as(builder.getI8Type()).store(bytes.shuffle(bytes, evenFirst));

  // Of each eight columns, the first four go to a lane's low half.
  const Number whole = rounded - kRounder;
  const auto sumOfHalf = [&](int64_t half) {
    const auto picks =
        llvm::map_to_vector(llvm::seq(columns / 2), [&](int64_t i) { return i / 4 * 8 + i % 4 + 4 * half; });
    return whole.shuffle(whole, picks).sum();
  };
  const auto startFor = [&](Number sum) { return (sum * -kMiddleCode + kRounder).bitsAs(i32); };
  const Number low = sumOfHalf(0);
  const Number high = sumOfHalf(1);
  const Pointer words = output + columns / 4;
  (words + kScaleWord).store(scale);
  (words + kSumWord).store((low + high) * scale);
  (words + kStartWord).as(i32).store((startFor(low) & 0xffff) | startFor(high) << 16);
}

} // namespace

void addByteRun(LinearKernel &kernel, const Strip &strip, Number run, Pointer row, Pointer sums) {
  ByteRun(kernel, strip, run).addRow(row + run * wordsOfByteRun(runColumnsOf(kernel)), sums);
}

RunProduct unpackForBytes(LinearKernel &kernel, const Strip &strip, Number run) {
  const ByteRun weights(kernel, strip, run);
  const Pointer unpacked = kernel.stackArray(kernel.builder.getI32Type(), runColumnsOf(kernel) / 4 * kLanes);
  weights.unpack(unpacked);
  return [=](Pointer inputs, Pointer sums, int64_t height) { weights.addRows(unpacked, inputs, sums, height); };
}

Number unpackSignedBytes(LinearKernel &kernel, const Strip &strip, Number run, Pointer to) {
  return ByteRun(kernel, strip, run).unpackSigned(to);
}

Number scaleOfByteRun(Pointer run, int64_t columns) {
  const Pointer words = run + columns / 4;
  return (words + kScaleWord).load() + (words + kSumWord).load() * 0;
}

void emit(Kernel<RoundToBytesSpec> &kernel) {
  const int64_t columns = runColumnsOf(kernel, kernel.spec.runColumns, kernel.spec.depth);
  const Number row = kernel.block() / kernel.spec.heads;
  const Number head = kernel.block() % kernel.spec.heads;
  const Pointer input = kernel.rowOf(kernel.pointers.input, row, head);
  const Pointer output = kernel.rowOf(kernel.pointers.output, row, head);
  repeat(kernel.index(kernel.spec.depth / columns),
         [&](Number run) { roundRun(input + run * columns, columns, output + run * wordsOfByteRun(columns)); });
}

} // namespace mlac::cpu
