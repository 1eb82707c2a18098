// Products in f32, for any format. Each weight vector is decoded once for all of the rows. Every length is a constant,
// so an odd K or group only adds a short tail to the code.
#include "codegen/cpu/Product.h"
#include "dialects/plan/Layouts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlac::specs;
using namespace mlac::plan;

namespace mlac::cpu {
namespace {

Number widenSigned(Number bytes, Type element) {
  return bytes.make<arith::ExtSIOp>(VectorType::get({bytes.lanes()}, element), bytes.value());
}

/// What the codes stand for is `factor` times what `widen` gives.
struct ByteCoding {
  std::function<Number(Number codes)> widen;
  int64_t factor;
};

ByteCoding byteCodingOf(LinearKernel &kernel) {
  if (codingOf(kernel) == Coding::Fp8)
    return {[&](Number codes) { return fp8Fractions(kernel, codes); }, kFp8Factor};
  return {[&](Number codes) { return widenSigned(codes, kernel.builder.getI32Type()).as(kernel.builder.getF32Type()); },
          1};
}

class FloatProduct {
public:
  FloatProduct(LinearKernel &kernel, const Strip &strip, ArrayRef<Pointer> rows)
      : kernel(kernel), strip(strip), rows(rows), depth(kernel.spec.depth), group(kernel.spec.group),
        chains(kernel.spec.chains), element(typeOf(kernel.builder.getContext(), kernel.spec.element)) {}

  Numbers emit() {
    const Numbers zeros(rows.size() * chains, kernel.real(0, kLanes));
    return totalsOf(group == 0 ? multiplyRun(zeros, kernel.index(0), depth, decodeDense()) : multiplyGroups(zeros));
  }

  /// Adds the only row's products for one run to `sum`.
  Number addRun(Number run, Number sum) {
    const int64_t columns = runColumnsOf(kernel);
    Numbers start(chains, kernel.real(0, kLanes));
    // Scaling each weight would be slower than the memory.
    if (codingOf(kernel) == Coding::Int8 || (codingOf(kernel) == Coding::Fp8 && kernel.spec.mayRound)) {
      const Pointer codes = strip.values + run * (columns * kLanes);
      return sum + scalesOf(run * columns / group) *
                       totalsOf(multiplyRun(start, run * columns, columns, decodeCodes(codes))).front();
    }
    start.front() = sum;
    return totalsOf(multiplyRun(start, run * columns, columns, decodeFrom(run * columns))).front();
  }

  /// Stores one run's weights, as [column, channel].
  void unpack(Number run, Pointer to) const {
    const int64_t columns = runColumnsOf(kernel);
    const RunDecoder decoderOf = decodeFrom(run * columns);
    repeat(kernel.index(columns / kCodesPerWord), [&](Number word) {
      const WordDecoder decode = decoderOf(word);
      for (int64_t offset = 0; offset < kCodesPerWord; ++offset)
        (to + (word * kCodesPerWord + offset) * kLanes).store(decode(offset));
    });
  }

private:
  /// Gives the weights for the column at `offset` within a word of 8.
  using WordDecoder = std::function<Number(int64_t offset)>;
  /// Gives the decoder of each word of a run of columns.
  using RunDecoder = std::function<WordDecoder(Number word)>;

  Numbers totalsOf(const Numbers &sums) const {
    Numbers totals;
    for (const auto *first = sums.begin(); first != sums.end(); first += chains)
      totals.push_back(std::accumulate(first + 1, first + chains, *first));
    return totals;
  }

  /// Adds `length` columns from `first` on.
  Numbers multiplyRun(const Numbers &start, Number first, int64_t length, const RunDecoder &decoderOf) {
    const auto multiplyWord = [&](Number word, Numbers sums, int64_t columns) {
      const WordDecoder decode = decoderOf(word);
      for (int64_t offset = 0; offset < columns; ++offset) {
        const Number weights = decode(offset);
        for (const auto [index, row] : llvm::enumerate(rows)) {
          Number &sum = sums[index * chains + offset % chains];
          sum = sum + weights * (row + (first + word * kCodesPerWord) + offset).load();
        }
      }
      return sums;
    };
    const Number words = kernel.index(length / kCodesPerWord);
    const Numbers sums = loop(kernel.index(0), words, 1, start, [&](Number word, const Numbers &sofar) {
      return multiplyWord(word, sofar, kCodesPerWord);
    });
    return length % kCodesPerWord == 0 ? sums : multiplyWord(words, sums, length % kCodesPerWord);
  }

  Numbers multiplyGroups(const Numbers &zeros) {
    const auto multiplyGroup = [&](Number index, const Numbers &sums, int64_t length) {
      return multiplyRun(sums, index * group, length, decodeGroup(index));
    };
    const Number whole = kernel.index(depth / group);
    const Numbers sums = loop(kernel.index(0), whole, 1, zeros,
                              [&](Number index, const Numbers &sofar) { return multiplyGroup(index, sofar, group); });
    return depth % group == 0 ? sums : multiplyGroup(whole, sums, depth % group);
  }

  /// The start of a word of `bytes`, which is a whole number of cache lines.
  Pointer wordAt(Pointer run, Number word, int64_t bytes) const {
    const Pointer start = run + word * bytes;
    prefetchWeights(kernel, start, bytes);
    return start;
  }

  RunDecoder decodeDense() const {
    return [this](Number word) -> WordDecoder {
      const Pointer values = wordAt(strip.values, word, kLanes * element.getIntOrFloatBitWidth()).as(element);
      return [=](int64_t offset) { return (values + offset * kLanes).load(kLanes); };
    };
  }

  /// For the columns from `first` to the end of its group.
  RunDecoder decodeFrom(Number first) const {
    const RunDecoder decoderOf = group == 0 ? decodeDense() : decodeGroup(first / group);
    const Number firstWord = (group == 0 ? first : first % group) / kCodesPerWord;
    return [=](Number word) { return decoderOf(firstWord + word); };
  }

  RunDecoder decodeGroup(Number index) const {
    if (isFp4(codingOf(kernel)))
      return decodeFp4(index);
    return codingOf(kernel) == Coding::Int4 ? decodeNibbles(index) : decodeBytes(index);
  }

  Pointer nibblesOf(Number index) const { return strip.values + index * (divideUp(group, kCodesPerWord) * 4 * kLanes); }

  RunDecoder decodeFp4(Number index) const {
    const Pointer codes = nibblesOf(index);
    const Number steps = fp4Steps(kernel, strip, index, 0, kLanes);
    return [=, this](Number word) -> WordDecoder {
      const Number bits = wordAt(codes, word, 4 * kLanes).as(kernel.builder.getI32Type()).load(kLanes);
      const std::array levels = {fp4Levels(bits & 0x0f0f0f0f), fp4Levels(bits >> 4 & 0x0f0f0f0f)};
      return [=](int64_t nibble) {
        return ((levels[nibble % 2] >> 8 * (nibble / 2) & 0xff).as(steps.element()) - kFp4ZeroLevel) * steps;
      };
    };
  }

  RunDecoder decodeNibbles(Number index) const {
    const Type f32 = kernel.builder.getF32Type();
    const Pointer codes = nibblesOf(index);
    const Pointer record = strip.groups + index * (3 * kLanes);
    const Number scale = record.as(element).load(kLanes);
    // A 4-bit integer times a 16-bit float fits an f32, so code * scale - offset is exact.
    const Number offset = (record + 2 * kLanes).load(kLanes).as(f32) * scale;
    return [=, this](Number word) -> WordDecoder {
      const Number bits = wordAt(codes, word, 4 * kLanes).as(kernel.builder.getI32Type()).load(kLanes);
      return [=](int64_t nibble) { return (bits >> 4 * nibble & 15).as(f32) * scale - offset; };
    };
  }

  Number scalesOf(Number index) const { return byteScales(kernel, strip, index) * byteCodingOf(kernel).factor; }

  /// FP8 or int8 codes, without what `scalesOf` gives.
  RunDecoder decodeCodes(Pointer first) const {
    return [=, this](Number word) -> WordDecoder {
      const Pointer codes = wordAt(first, word, kCodesPerWord * kLanes);
      return [=, this](int64_t offset) { return byteCodingOf(kernel).widen((codes + offset * kLanes).load(kLanes)); };
    };
  }

  RunDecoder decodeBytes(Number index) const {
    const Number scales = scalesOf(index);
    const RunDecoder codesOf = decodeCodes(strip.values + index * (group * kLanes));
    return [=](Number word) -> WordDecoder {
      return [scales, decode = codesOf(word)](int64_t offset) { return decode(offset) * scales; };
    };
  }

  LinearKernel &kernel;
  const Strip &strip;
  ArrayRef<Pointer> rows;
  int64_t depth, group;
  int64_t chains; ///< separate sums for each row, so that one row alone does not wait on its own last addition
  Type element;
};

} // namespace

/// No f32 on the way is subnormal, which would be slow.
Number fp8Fractions(const LinearKernel &kernel, Number codes) {
  OpBuilder &builder = codes.builder();
  const Type f32 = builder.getF32Type();
  if (kernel.processor.convertsHalves) // with a 0 before its exponent, a code is that fraction in f16
    return (widenSigned(codes, builder.getI16Type()) << 7 & ~0x4000).bitsAs(builder.getF16Type()).as(f32);
  const Number bits = codes.as(builder.getI32Type());
  const Number magnitude = bits & 0x7f;
  const Number normal = ((magnitude << 20) + ((127 - 15) << 23)).bitsAs(f32);
  const Number value = choose(magnitude < 8, magnitude.as(f32) * 0x1p-17, normal);
  return (value.bitsAs(bits.element()) | (bits & 0x80) << 24).bitsAs(f32);
}

Number byteScales(LinearKernel &kernel, const Strip &strip, Number group) {
  const Pointer scales = strip.groups.as(typeOf(kernel.builder.getContext(), kernel.spec.element)) + group * kLanes;
  (scales + kPrefetchGroups * kLanes).prefetch();
  return scales.load(kLanes);
}

Number fp4Levels(Number codes) {
  const Number bytes = codes.recut(codes.builder().getI8Type());
  // Twice the magnitudes are 0, 1, 2, 3, 4, 6, 8 and 12.
  const Number index = bytes & 7;
  const Number twice = choose(index > 6, index.like(12), greater(index, index + index - 4));
  return (choose(bytes > 7, twice.like(0) - twice, twice) + kFp4ZeroLevel).recut(codes.element());
}

Number fp4Steps(LinearKernel &kernel, const Strip &strip, Number group, int64_t first, int64_t lanes) {
  const Type f32 = kernel.builder.getF32Type();
  const int64_t factorBytes = factorBytesOf(kernel.spec.microscaling);
  const auto [shift, offset] = scaleByteOf(kernel.spec.microscaling);
  const Pointer bytes = strip.groups + (group + factorBytes) * kLanes + first;
  if (first == 0)
    (bytes + kPrefetchGroups * kLineBytes).prefetch();
  const Number steps = ((bytes.load(lanes).as(kernel.builder.getI32Type()) + offset) << shift).bitsAs(f32) * 0.5;
  return factorBytes == 0 ? steps : steps * (strip.groups.as(f32) + first).load(lanes);
}

Numbers multiplyFloats(LinearKernel &kernel, const Strip &strip, ArrayRef<Pointer> rows) {
  return FloatProduct(kernel, strip, rows).emit();
}

void addFloatRun(LinearKernel &kernel, const Strip &strip, Number run, Pointer row, Pointer sums) {
  sums.store(FloatProduct(kernel, strip, row).addRun(run, sums.load(kLanes)));
}

RunProduct unpackForFloats(LinearKernel &kernel, const Strip &strip, Number run) {
  const int64_t columns = runColumnsOf(kernel);
  const Pointer weights = kernel.stackArray(kernel.builder.getF32Type(), columns * kLanes);
  FloatProduct(kernel, strip, {}).unpack(run, weights);
  return [=](Pointer inputs, Pointer sums, int64_t height) {
    addProducts(sums, height, weights, {inputs, columns, 1}, run.like(static_cast<double>(columns)));
  };
}

void addProducts(Pointer sums, int64_t height, Pointer vectors, const Scalars &scalars, Number steps, int64_t lanes) {
  const Numbers before =
      llvm::map_to_vector<4>(llvm::seq(height), [&](int64_t row) { return (sums + row * lanes).load(lanes); });
  const Numbers after = loop(steps.like(0), steps, 1, before, [&](Number step, Numbers sofar) {
    const Number vector = (vectors + step * lanes).load(lanes);
    for (int64_t row = 0; row < height; ++row)
      sofar[row] = sofar[row] + vector * (scalars.start + step * scalars.stepStride + row * scalars.rowStride).load();
    return sofar;
  });
  for (int64_t row = 0; row < height; ++row)
    (sums + row * lanes).store(after[row]);
}

} // namespace mlac::cpu
