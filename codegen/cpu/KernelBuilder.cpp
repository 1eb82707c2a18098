#include "codegen/cpu/KernelBuilder.h"

#include "abi/Step.h"
#include "support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace mlac::cpu {
namespace {

/// No address is assumed to be aligned to more than its element.
unsigned alignmentOf(Type element) { return element.getIntOrFloatBitWidth() / 8; }

Number widenBFloat16(Number bits) {
  OpBuilder &builder = bits.builder();
  return (bits.as(builder.getI32Type()) << 16).bitsAs(builder.getF32Type());
}

/// As fromFloat16, for finite values. Without instructions for it, LLVM would call a library.
Number widenFloat16(Number bits) {
  OpBuilder &builder = bits.builder();
  const Number word = bits.as(builder.getI32Type());
  return ((word & 0x7fff) << 13 | (word & 0x8000) << 16).bitsAs(builder.getF32Type()) * 0x1p112;
}

Number roundToBFloat16(Number value) {
  OpBuilder &builder = value.builder();
  const Number word = value.bitsAs(builder.getI32Type());
  return ((word + 0x7fff + (word >> 16 & 1)) >> 16).as(builder.getI16Type());
}

} // namespace

Pointer Pointer::operator+(Number elements) const {
  return {*kernel,
          elements.make<LLVM::GEPOp>(address.getType(), element, address, ValueRange{elements.value()}).value(),
          element};
}

Pointer Pointer::operator+(int64_t elements) const { return *this + kernel->index(elements); }

Number Pointer::load(int64_t lanes) const {
  OpBuilder &builder = kernel->builder;
  const bool asBits = element.isBF16() || (element.isF16() && !kernel->processor.convertsHalves);
  const Type stored = asBits ? builder.getI16Type() : element;
  const Number value = kernel->block().make<LLVM::LoadOp>(lanes == 0 ? stored : VectorType::get({lanes}, stored),
                                                          address, alignmentOf(element));
  if (asBits)
    return element.isBF16() ? widenBFloat16(value) : widenFloat16(value);
  if (isa<FloatType>(element))
    return value.as(builder.getF32Type());
  return lanes == 0 ? value.as(builder.getI64Type()) : value;
}

Pointer Pointer::loadPointer(Type pointee) const {
  return {*kernel, kernel->block().make<LLVM::LoadOp>(address.getType(), address).value(), pointee};
}

void Pointer::store(Number value) const {
  if (element.isF16() && !kernel->processor.convertsHalves)
    kernel->reject("stores f16, which this --arch has no instruction for");
  const Number stored = element.isBF16() ? roundToBFloat16(value) : value.as(element);
  LLVM::StoreOp::create(kernel->builder, address.getLoc(), stored.value(), address, alignmentOf(element));
}

void Pointer::storePointer(Pointer value) const {
  LLVM::StoreOp::create(kernel->builder, address.getLoc(), value.address, address);
}

void Pointer::prefetch(int level) const {
  LLVM::Prefetch::create(kernel->builder, address.getLoc(), address, /*rw=*/0, /*hint=*/4 - level, /*cache=*/1);
}

KernelBuilder::KernelBuilder(Block &body, const EntryPoint::Part &part, Processor processor)
    : builder(OpBuilder::atBlockTerminator(&body)), processor(processor), body(body), part(part) {}

void KernelBuilder::reject(const Twine &why) const {
  fail("the kernel @", plan::KernelOp(part.kernel).getSymName().str(), " ", why.str());
}

Argument KernelBuilder::argumentNamed(StringRef name) const {
  return {static_cast<size_t>(llvm::find(part.pointers, name) - part.pointers.begin()),
          plan::KernelOp(part.kernel).getConstants().getAs<plan::RowsAttr>(name)};
}

Number KernelBuilder::real(double value, int64_t lanes) {
  return block().make<arith::ConstantOp>(builder.getF32FloatAttr(static_cast<float>(value))).spread(lanes);
}

Pointer KernelBuilder::parameterAt(size_t offset) {
  return Pointer(*this, body.getArgument(0), builder.getI8Type()) + static_cast<int64_t>(offset);
}

Number KernelBuilder::rowCount(specs::RowSpace space) {
  if (space > specs::RowSpace::Outputs)
    reject("has rows that only the cuda target has");
  return parameter(space == specs::RowSpace::Outputs ? offsetof(KernelParameters, step.outputs)
                                                     : offsetof(KernelParameters, step.tokens));
}

/// The sequences are in the order of their tokens, so this one's is the last that starts at or before it.
Chunk KernelBuilder::chunkOf(const Argument &cache, Number token) {
  const Number count = parameter(offsetof(KernelParameters, step.sequences));
  const Pointer list = parameterArray(offsetof(KernelParameters, step.sequenceList)) +
                       count * (cache.rows.getGroup() * sizeof(StepSequence) / sizeof(int));
  const auto field = [&](Number sequence, size_t offset) {
    return (list + (sequence * sizeof(StepSequence) + offset) / sizeof(int)).load();
  };
  const Number own = loop(index(1), count, 1, {index(0)}, [&](Number sequence, const Numbers &sofar) -> Numbers {
    return {choose(token < field(sequence, offsetof(StepSequence, firstToken)), sofar[0], sequence)};
  })[0];
  // A window's may be negative. A load widens it without its sign, and an index of 32 bits has that again.
  const Number firstPage = field(own, offsetof(StepSequence, firstPage)).as(builder.getI32Type());
  return {field(own, offsetof(StepSequence, firstToken)), field(own, offsetof(StepSequence, tokens)),
          parameterArray(offsetof(KernelParameters, step.pages)) + firstPage};
}

Number KernelBuilder::positionOf(Number token) {
  return (parameterArray(offsetof(KernelParameters, step.positions)) + token).load();
}

Pointer KernelBuilder::operand(const Argument &argument, Type element) {
  assert(argument.index < part.pointers.size() && "the spec calls this pointer unused");
  return parameterAt(offsetof(KernelParameters, pointers) + argument.index * sizeof(void *)).loadPointer(element);
}

Pointer KernelBuilder::rowAt(const Argument &argument, Number row, Number head) {
  const plan::RowsAttr layout = argument.rows;
  return operand(argument, layout.getElement()) + (row * layout.getStride() + head * layout.getHeadStride());
}

Pointer KernelBuilder::rowOf(const Argument &argument, Number token, Number head) {
  const int64_t group = argument.rows.getGroup();
  if (group == specs::kNotCached)
    return rowAt(argument, token, head);
  const Number place = parameter(offsetof(KernelParameters, step.tokens)) * group + token;
  return rowAt(argument, (parameterArray(offsetof(KernelParameters, step.slots)) + place).load(), head);
}

Pointer KernelBuilder::stackArray(Type element, int64_t count) {
  constexpr int64_t kMaxElements = 1 << 18; // well inside a thread's stack
  if (count > kMaxElements)
    reject("needs " + Twine(count) + " values on the stack, past the limit of " + Twine(kMaxElements));
  const OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(&body);
  return {*this, block().make<LLVM::AllocaOp>(body.getArgument(0).getType(), element, index(count).value(), 64).value(),
          element};
}

void KernelBuilder::forVectors(int64_t width, function_ref<void(Number, int64_t)> visit) {
  sumVectors(width, 0, [&](Number column, int64_t lanes) {
    visit(column, lanes);
    return Numbers();
  });
}

void KernelBuilder::fill(Pointer to, int64_t count, double value) {
  forVectors(count, [&](Number first, int64_t lanes) { (to + first).store(real(value, lanes)); });
}

Numbers KernelBuilder::sumVectors(int64_t width, size_t count, function_ref<Numbers(Number, int64_t)> terms) {
  const int64_t rest = width % kLanes;
  Numbers sums = loop(index(0), index(width - rest), kLanes, Numbers(count, real(0, kLanes)),
                      [&](Number column, const Numbers &sofar) {
                        Numbers next = terms(column, kLanes);
                        for (auto [term, sum] : llvm::zip(next, sofar))
                          term = sum + term;
                        return next;
                      });
  for (Number &sum : sums)
    sum = sum.sum();
  if (rest > 0) {
    const Numbers last = terms(index(width - rest), rest);
    for (auto [sum, term] : llvm::zip(sums, last))
      sum = sum + term.sum();
  }
  return sums;
}

Number KernelBuilder::inverseRms(int64_t width, double epsilon, function_ref<Number(Number, int64_t)> values) {
  const Number squares = sumVectors(width, 1, [&](Number column, int64_t lanes) -> Numbers {
    const Number some = values(column, lanes);
    return {some * some};
  })[0];
  // A sum of squares that overflows would give 0, and hide the fault behind a row of zeros.
  return real(1) / squareRoot(squares / width + epsilon) + squares * 0;
}

Number KernelBuilder::zeroIfFinite(Pointer values, int64_t count) {
  return sumVectors(count, 1,
                    [&](Number index, int64_t lanes) -> Numbers { return {(values + index).load(lanes) * 0}; })[0];
}

void KernelBuilder::forRegisterTiles(Number rows, function_ref<void(Number, int64_t)> visit) {
  // Twelve registers of sums keep two multipliers busy, and leave AVX2 four for the operands. Portable code needs
  // four registers for a row, and more for its operands.
  const SmallVector<int64_t> heights = processor.byteProducts == Processor::ByteProducts::Portable
                                           ? SmallVector<int64_t>{2, 1}
                                           : SmallVector<int64_t>{processor.hasWideRegisters() ? 12 : 6, 4, 1};
  Number done = index(0);
  for (const int64_t height : heights) {
    const Number end = rows - (rows - done) % height;
    loop(done, end, height, {}, [&](Number first, const Numbers &) {
      visit(first, height);
      return Numbers();
    });
    done = end;
  }
}

} // namespace mlac::cpu
