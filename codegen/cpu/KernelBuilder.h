// What the generator of one CPU kernel works with: its constants, its pointers and the step.
#pragma once

#include "codegen/PlanExport.h"
#include "codegen/cpu/Number.h"

namespace mlac::cpu {

class KernelBuilder;

constexpr int64_t kLineBytes = 64;

/// What the generators need to know of the instruction set.
struct Processor {
  enum class ByteProducts : uint8_t { Portable, Avx2, Avx512, Vnni };

  ByteProducts byteProducts;
  bool convertsHalves; ///< between f16 and f32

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

  /// A scalar where `lanes` is 0. A scalar integer becomes an index.
  Number load(int64_t lanes = 0) const;
  Pointer loadPointer(mlir::Type pointee) const;
  void store(Number value) const;
  /// Asks for the cache line here. The address need not be valid.
  void prefetch() const;

private:
  KernelBuilder *kernel;
  mlir::Value address;
  mlir::Type element;
};

/// A plan.kernel's constants. One that is missing or has another type is an Error, since a dump may be edited.
class Spec {
public:
  Spec(llvm::StringRef kernel, mlir::DictionaryAttr values) : kernel(kernel), values(values) {}

  int64_t integer(llvm::StringRef name) const { return get<mlir::IntegerAttr>(name).getValue().getSExtValue(); }
  int64_t count(llvm::StringRef name) const;
  bool flag(llvm::StringRef name) const { return get<mlir::BoolAttr>(name).getValue(); }
  double number(llvm::StringRef name) const { return get<mlir::FloatAttr>(name).getValueAsDouble(); }
  mlir::Type type(llvm::StringRef name) const { return get<mlir::TypeAttr>(name).getValue(); }
  plan::RowsAttr rows(llvm::StringRef name) const { return get<plan::RowsAttr>(name); }
  Spec nested(llvm::StringRef name) const { return {kernel, get<mlir::DictionaryAttr>(name)}; }
  [[noreturn]] void reject(const llvm::Twine &why) const;

private:
  template <class Attribute> Attribute get(llvm::StringRef name) const {
    const auto value = values.getAs<Attribute>(name);
    if (!value)
      reject("lacks the constant '" + name + "'");
    return value;
  }

  llvm::StringRef kernel;
  mlir::DictionaryAttr values;
};

/// Builds the body of `void kernel(const KernelParameters *parameters, int64_t block)`.
class KernelBuilder : public Spec {
public:
  KernelBuilder(mlir::Block &body, const EntryPoint::Part &part, Processor processor);

  Number block() { return {builder, body.getArgument(1)}; }
  Number index(int64_t value) { return block().like(static_cast<double>(value)); }
  Number real(double value, int64_t lanes = 0);

  /// The int, or the array of ints, at an offset into KernelParameters.
  Number parameter(size_t offset) { return parameterAt(offset).as(builder.getI32Type()).load(); }
  Pointer parameterArray(size_t offset) { return parameterAt(offset).loadPointer(builder.getI32Type()); }
  /// The step's tokens or its outputs, as the constant `row_space` says.
  Number rowCount();

  /// The page table of a token's sequence.
  Pointer pagesOf(Number token);

  Pointer operand(llvm::StringRef name, mlir::Type element);
  Pointer floats(llvm::StringRef name) { return operand(name, builder.getF32Type()); }
  Pointer ints(llvm::StringRef name) { return operand(name, builder.getI32Type()); }
  /// One head of one row of the activation `name`. In the cache, `row` is a slot.
  Pointer rowAt(llvm::StringRef name, Number row, Number head);
  /// The same for a token, which finds its slot if the rows are cached.
  Pointer rowOf(llvm::StringRef name, Number token, Number head);
  Pointer stackArray(mlir::Type element, int64_t count);

  /// Calls `visit(column, lanes)` for whole vectors of `width`, and then for the rest.
  void forVectors(int64_t width, llvm::function_ref<void(Number, int64_t)> visit);
  /// Sums each of the `count` vectors that `terms(column, lanes)` gives, over all of `width`.
  Numbers sumVectors(int64_t width, size_t count, llvm::function_ref<Numbers(Number, int64_t)> terms);
  /// And otherwise NaN.
  Number zeroIfFinite(Pointer values, int64_t count);
  /// Calls `visit(first, height)` to cover `rows` rows of 16 sums, with as many at a time as the registers hold.
  void forRegisterTiles(Number rows, llvm::function_ref<void(Number, int64_t)> visit);

  mlir::OpBuilder builder;
  const Processor processor;

private:
  Pointer parameterAt(size_t offset);

  mlir::Block &body;
  const EntryPoint::Part &part;
};

// The generators, by the names of the templates.
void emitCopy(KernelBuilder &kernel);
void emitAdd(KernelBuilder &kernel);
void emitSwiglu(KernelBuilder &kernel);
void emitScale(KernelBuilder &kernel);
void emitPermute(KernelBuilder &kernel);
void emitCombine(KernelBuilder &kernel);
void emitNorm(KernelBuilder &kernel);
void emitRope(KernelBuilder &kernel);
void emitSample(KernelBuilder &kernel);
void emitRoute(KernelBuilder &kernel);
void emitSort(KernelBuilder &kernel);
void emitLinear(KernelBuilder &kernel);
void emitRoundToBytes(KernelBuilder &kernel);
void emitAttention(KernelBuilder &kernel);
void emitLatentAttention(KernelBuilder &kernel);
void emitMerge(KernelBuilder &kernel);

} // namespace mlac::cpu
