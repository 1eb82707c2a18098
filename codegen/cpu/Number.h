// Arithmetic and loops that read as C++ and build vector IR.
#pragma once

#include "mlir/IR/Builders.h"

namespace mlac::cpu {

/// The f32 lanes that kernels work on at once. LLVM splits them where the registers are narrower.
constexpr int64_t kLanes = 16;
/// Adding 1.5 * 2^23 to an f32 rounds it to an integer, which then stands in the low bits.
constexpr double kRounder = 0x1.8p23;
/// Below every score of attention, and finite so that differences are.
constexpr double kNoScore = -1e30;

/// An integer, a float or a vector of either. Indices are i64. An operator repeats a scalar to match a vector.
class Number {
public:
  Number(mlir::OpBuilder &builder, mlir::Value value) : owner(&builder), result(value) {}

  mlir::Value value() const { return result; }
  mlir::OpBuilder &builder() const { return *owner; }
  mlir::Type element() const;
  /// 0 for a scalar.
  int64_t lanes() const;

  /// A constant of this one's type.
  Number like(double constant) const;
  Number spread(int64_t lanes) const;
  /// The same value in another element type. Integers count as unsigned.
  Number as(mlir::Type element) const;
  Number bitsAs(mlir::Type element) const;
  /// A vector's bytes, cut into elements of another width.
  Number recut(mlir::Type element) const;
  /// The lanes that `picks` names, among this vector's and then those of `other`.
  Number shuffle(Number other, llvm::ArrayRef<int64_t> picks) const;
  Number sum() const;
  Number largest() const;

  template <class Op, class... Arguments> Number make(Arguments &&...arguments) const {
    return {*owner, Op::create(*owner, owner->getUnknownLoc(), std::forward<Arguments>(arguments)...)};
  }

private:
  mlir::Type shaped(mlir::Type element) const;

  mlir::OpBuilder *owner;
  mlir::Value result;
};

using Numbers = llvm::SmallVector<Number, 4>;

// Each takes a Number on the right, or a constant, which gets the type of the left.
#define MLAC_BINARY(name)                                                                                              \
  Number name(Number left, Number right);                                                                              \
  template <class T>                                                                                                   \
    requires std::is_arithmetic_v<T>                                                                                   \
  Number name(Number left, T right) {                                                                                  \
    return name(left, left.like(static_cast<double>(right)));                                                          \
  }
MLAC_BINARY(operator+)
MLAC_BINARY(operator-)
MLAC_BINARY(operator*)
MLAC_BINARY(operator/)
MLAC_BINARY(operator%)
MLAC_BINARY(operator&)
MLAC_BINARY(operator|)
MLAC_BINARY(operator<<)
MLAC_BINARY(operator>>)
MLAC_BINARY(shiftSigned)
MLAC_BINARY(operator<)
MLAC_BINARY(operator>)
MLAC_BINARY(equals)
MLAC_BINARY(lesser)
MLAC_BINARY(greater)
#undef MLAC_BINARY

Number choose(Number condition, Number ifTrue, Number ifFalse);
Number squareRoot(Number x);

// The code image links to no maths library, so these are polynomials.
Number exponential(Number x);
Number sigmoid(Number x);
Number softplus(Number x);
/// model.swiglu, where a `limit` of 0 is none. A NaN passes it.
Number swiglu(Number gate, Number up, double limit);
std::pair<Number, Number> sineAndCosine(Number angle);

/// Runs `body(index, carried)` for each index from `begin` below `end`, and returns what the last one returns.
Numbers loop(Number begin, Number end, int64_t step, const Numbers &carried,
             llvm::function_ref<Numbers(Number, const Numbers &)> body);
/// The same from 0, with nothing carried.
void repeat(Number count, llvm::function_ref<void(Number)> body);
void onlyIf(Number condition, llvm::function_ref<void()> body);

} // namespace mlac::cpu
