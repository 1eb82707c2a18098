// What the generator of one CPU kernel works with: its constants, its pointers and the step.
#pragma once

#include "codegen/PlanExport.h"
#include "codegen/cpu/Number.h"
#include "dialects/plan/Specs.h"

namespace mlac::cpu {

class KernelBuilder;

constexpr int64_t kLineBytes = 64;

/// What the generators need to know of the instruction set.
struct Processor {
  enum class ByteProducts : uint8_t { Portable, Avx2, Avx512, Vnni };

  ByteProducts byteProducts;
  bool convertsHalves; ///< between f16 and f32
  bool hasAmx;

  bool hasWideRegisters() const { return byteProducts >= ByteProducts::Avx512; }
};

/// An address with an element type. Floats of any width load as f32, and are rounded as they are stored.
class Pointer {
public:
  Pointer(KernelBuilder &kernel, mlir::Value address, mlir::Type element)
      : kernel(&kernel), address(address), element(element) {}

  Pointer operator+(Number elements) const;
  Pointer operator+(int64_t elements) const;
  Pointer as(mlir::Type other) const { return {*kernel, address, other}; }
  mlir::Value value() const { return address; }

  /// A scalar where `lanes` is 0. A scalar integer becomes an index.
  Number load(int64_t lanes = 0) const;
  Pointer loadPointer(mlir::Type pointee) const;
  void store(Number value) const;
  void storePointer(Pointer value) const;
  /// Asks for the line here, into the cache of this `level`. The address need not be valid.
  void prefetch(int level = 1) const;

private:
  KernelBuilder *kernel;
  mlir::Value address;
  mlir::Type element;
};

/// One of a kernel's pointers, with the layout of the same name if it has one.
struct Argument {
  size_t index = 0; ///< among the launch's
  plan::RowsAttr rows;
};
template <class> using ArgumentTo = Argument;

/// One sequence's share of the step.
struct Chunk {
  Number firstToken, tokens;
  Pointer pages; ///< its page table

  /// Where the cache holds one of its rows.
  Number slotOf(Number row, int64_t tokensPerRow = 1) const {
    const int64_t rows = specs::pageRowsOf(tokensPerRow);
    return (pages + row / rows).load() * rows + row % rows;
  }
};

/// Builds the body of `void kernel(const KernelParameters *parameters, int64_t block)`.
class KernelBuilder {
public:
  KernelBuilder(mlir::Block &body, const EntryPoint::Part &part, Processor processor);

  /// For constants that contradict each other, since a dump may be edited.
  [[noreturn]] void reject(const llvm::Twine &why) const;

  Number block() { return {builder, body.getArgument(1)}; }
  Number index(int64_t value) { return block().like(static_cast<double>(value)); }
  Number real(double value, int64_t lanes = 0);

  /// The int, or the array of ints, at an offset into KernelParameters.
  Number parameter(size_t offset) { return parameterAt(offset).as(builder.getI32Type()).load(); }
  Pointer parameterArray(size_t offset) { return parameterAt(offset).loadPointer(builder.getI32Type()); }
  Number rowCount(specs::RowSpace space);

  /// The chunk that a token is in, with its pages in the group of `cache`.
  Chunk chunkOf(const Argument &cache, Number token);
  Number positionOf(Number token);

  Pointer operand(const Argument &argument, mlir::Type element);
  Pointer floats(const Argument &argument) { return operand(argument, builder.getF32Type()); }
  Pointer ints(const Argument &argument) { return operand(argument, builder.getI32Type()); }
  /// One head of one row of an activation. In the cache, `row` is a slot.
  Pointer rowAt(const Argument &argument, Number row, Number head);
  /// The same for a token, which finds its slot if the rows are cached.
  Pointer rowOf(const Argument &argument, Number token, Number head);
  Pointer stackArray(mlir::Type element, int64_t count);

  /// Calls `visit(column, lanes)` for whole vectors of `width`, and then for the rest.
  void forVectors(int64_t width, llvm::function_ref<void(Number, int64_t)> visit);
  void fill(Pointer to, int64_t count, double value);
  /// Sums each of the `count` vectors that `terms(column, lanes)` gives, over all of `width`.
  Numbers sumVectors(int64_t width, size_t count, llvm::function_ref<Numbers(Number, int64_t)> terms);
  /// Of what `values(column, lanes)` gives over all of `width`.
  Number inverseRms(int64_t width, double epsilon, llvm::function_ref<Number(Number, int64_t)> values);
  /// And otherwise NaN.
  Number zeroIfFinite(Pointer values, int64_t count);
  /// Calls `visit(first, height)` to cover `rows` rows of 16 sums, with as many at a time as the registers hold. Wide
  /// registers also hold rows of 32.
  void forRegisterTiles(Number rows, llvm::function_ref<void(Number, int64_t)> visit);

  mlir::OpBuilder builder;
  const Processor processor;

protected:
  Argument argumentNamed(llvm::StringRef name) const;

private:
  Pointer parameterAt(size_t offset);

  mlir::Block &body;
  const EntryPoint::Part &part;
};

template <class Spec> struct Kernel : KernelBuilder {
  Kernel(const Spec &spec, mlir::Block &body, const EntryPoint::Part &part, Processor processor)
      : KernelBuilder(body, part, processor), spec(spec) {
    plan::forEachField(
        pointers, [&](const plan::FieldName &name, Argument &argument) { argument = argumentNamed(name.snakeCase); });
  }

  const Spec spec;
  typename Spec::template Pointers<ArgumentTo> pointers;
};

// The generators.
void emit(Kernel<specs::CopySpec> &kernel);
void emit(Kernel<specs::ScaleSpec> &kernel);
void emit(Kernel<specs::PermuteSpec> &kernel);
void emit(Kernel<specs::PairwiseSpec> &kernel);
void emit(Kernel<specs::CombineSpec> &kernel);
void emit(Kernel<specs::NormSpec> &kernel);
void emit(Kernel<specs::LayerNormSpec> &kernel);
void emit(Kernel<specs::RopeSpec> &kernel);
void emit(Kernel<specs::JoinStreamsSpec> &kernel);
void emit(Kernel<specs::StreamMixtureSpec> &kernel);
void emit(Kernel<specs::MixStreamsSpec> &kernel);
void emit(Kernel<specs::EncodeRowsSpec> &kernel);
void emit(Kernel<specs::CompressSpec> &kernel);
void emit(Kernel<specs::IndexScoresSpec> &kernel);
void emit(Kernel<specs::IndexMergeSpec> &kernel);
void emit(Kernel<specs::RouteSpec> &kernel);
void emit(Kernel<specs::SortSpec> &kernel);
void emit(Kernel<specs::SampleSpec> &kernel);
void emit(Kernel<specs::CpuLinearSpec> &kernel);
void emit(Kernel<specs::RoundToBytesSpec> &kernel);
void emit(Kernel<specs::CpuAttentionSpec> &kernel);
void emit(Kernel<specs::LatentAttentionSpec> &kernel);
void emit(Kernel<specs::LatentMergeSpec> &kernel);

} // namespace mlac::cpu
