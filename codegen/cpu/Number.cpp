#include "codegen/cpu/Number.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <numbers>

using namespace mlir;

namespace mlac::cpu {
namespace {

bool isFloat(Number number) { return isa<FloatType>(number.element()); }

std::pair<Value, Value> matched(Number left, Number right) {
  const int64_t lanes = std::max(left.lanes(), right.lanes());
  return {left.spread(lanes).value(), right.spread(lanes).value()};
}

template <class Op> Number integerOp(Number left, Number right) {
  const auto [a, b] = matched(left, right);
  return left.make<Op>(a, b);
}

/// A product and a sum may fuse, but nothing is reordered.
template <class IntegerOp, class FloatOp> Number arithmetic(Number left, Number right) {
  const auto [a, b] = matched(left, right);
  return isFloat(left) ? left.make<FloatOp>(a, b, arith::FastMathFlags::contract) : left.make<IntegerOp>(a, b);
}

/// The sum of coefficients[i] * x^i.
Number polynomial(Number x, ArrayRef<double> coefficients) {
  Number sum = x.like(coefficients.back());
  for (const double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = sum * x + coefficient;
  return sum;
}

/// Terms first, first + stride, ... of the Taylor series of exp(factor * x). With a stride of 2 their signs alternate.
SmallVector<double> taylorTerms(double factor, int first, int stride, int count) {
  SmallVector<double> terms;
  double term = 1;
  for (int power = 0; std::ssize(terms) < count; ++power, term *= factor / power)
    if (power >= first && (power - first) % stride == 0)
      terms.push_back(stride == 2 && terms.size() % 2 == 1 ? -term : term);
  return terms;
}

Numbers wrap(OpBuilder &builder, ValueRange values) {
  return llvm::map_to_vector<4>(values, [&](Value value) { return Number(builder, value); });
}

SmallVector<Value> unwrap(const Numbers &numbers) {
  return llvm::map_to_vector(numbers, [](Number number) { return number.value(); });
}

} // namespace

Type Number::element() const { return getElementTypeOrSelf(result); }

int64_t Number::lanes() const {
  const auto vector = dyn_cast<VectorType>(result.getType());
  return vector ? vector.getNumElements() : 0;
}

Type Number::shaped(Type element) const { return lanes() == 0 ? element : VectorType::get({lanes()}, element); }

Number Number::like(double constant) const {
  const TypedAttr scalar = isFloat(*this) ? TypedAttr(owner->getFloatAttr(element(), constant))
                                          : owner->getIntegerAttr(element(), static_cast<int64_t>(constant));
  return make<arith::ConstantOp>(scalar).spread(lanes());
}

Number Number::spread(int64_t count) const {
  return count == lanes() ? *this : make<vector::BroadcastOp>(VectorType::get({count}, element()), result);
}

Number Number::as(Type target) const {
  if (target == element())
    return *this;
  const bool widens = target.getIntOrFloatBitWidth() > element().getIntOrFloatBitWidth();
  if (isFloat(*this) && !isa<FloatType>(target))
    return make<arith::FPToSIOp>(shaped(target), result);
  if (isFloat(*this))
    return widens ? make<arith::ExtFOp>(shaped(target), result) : make<arith::TruncFOp>(shaped(target), result);
  if (isa<FloatType>(target)) // x86 converts signed words fastest, and no integer here reaches the sign
    return make<arith::SIToFPOp>(shaped(target), as(owner->getI32Type()).value());
  return widens ? make<arith::ExtUIOp>(shaped(target), result) : make<arith::TruncIOp>(shaped(target), result);
}

Number Number::bitsAs(Type target) const { return make<arith::BitcastOp>(shaped(target), result); }
Number Number::recut(Type target) const {
  const int64_t count = lanes() * element().getIntOrFloatBitWidth() / target.getIntOrFloatBitWidth();
  return make<vector::BitCastOp>(VectorType::get({count}, target), result);
}
Number Number::shuffle(Number other, ArrayRef<int64_t> picks) const {
  return make<vector::ShuffleOp>(result, other.value(), picks);
}
Number Number::sum() const {
  return make<vector::ReductionOp>(vector::CombiningKind::ADD, result, arith::FastMathFlags::reassoc);
}
Number Number::largest() const {
  return make<vector::ReductionOp>(vector::CombiningKind::MAXNUMF, result, arith::FastMathFlags::nnan);
}

Number operator+(Number left, Number right) { return arithmetic<arith::AddIOp, arith::AddFOp>(left, right); }
Number operator-(Number left, Number right) { return arithmetic<arith::SubIOp, arith::SubFOp>(left, right); }
Number operator*(Number left, Number right) { return arithmetic<arith::MulIOp, arith::MulFOp>(left, right); }
Number operator/(Number left, Number right) { return arithmetic<arith::DivUIOp, arith::DivFOp>(left, right); }
Number operator%(Number left, Number right) { return integerOp<arith::RemUIOp>(left, right); }
Number operator&(Number left, Number right) { return integerOp<arith::AndIOp>(left, right); }
Number operator|(Number left, Number right) { return integerOp<arith::OrIOp>(left, right); }
Number operator<<(Number left, Number right) { return integerOp<arith::ShLIOp>(left, right); }
Number operator>>(Number left, Number right) { return integerOp<arith::ShRUIOp>(left, right); }
Number shiftSigned(Number left, Number right) { return integerOp<arith::ShRSIOp>(left, right); }

Number operator<(Number left, Number right) {
  const auto [a, b] = matched(left, right);
  return isFloat(left) ? left.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, a, b)
                       : left.make<arith::CmpIOp>(arith::CmpIPredicate::slt, a, b);
}
Number operator>(Number left, Number right) { return right < left; }

Number equals(Number left, Number right) {
  const auto [a, b] = matched(left, right);
  return left.make<arith::CmpIOp>(arith::CmpIPredicate::eq, a, b);
}

Number lesser(Number left, Number right) { return choose(right < left, right, left); }
Number greater(Number left, Number right) { return choose(left < right, right, left); }

Number choose(Number condition, Number ifTrue, Number ifFalse) {
  const auto [a, b] = matched(ifTrue, ifFalse);
  return condition.make<arith::SelectOp>(condition.value(), a, b);
}

Number squareRoot(Number x) { return x.make<LLVM::SqrtOp>(x.value()); }

Number exponential(Number x) {
  const Number power = lesser(greater(x * std::numbers::log2e, -127), 127);
  const Number rounded = power + kRounder;
  const Number wholePower = ((rounded.bitsAs(x.builder().getI32Type()) + 127) << 23).bitsAs(x.element());
  return wholePower * polynomial(power - (rounded - kRounder), taylorTerms(std::numbers::ln2, 0, 1, 8));
}

Number sigmoid(Number x) { return x.like(1) / (exponential(x * -1) + 1); }

/// With p = exp(-|x|), the rest is log(1 + p) = 2 atanh(p / (2 + p)), whose series gains three bits with each term.
Number softplus(Number x) {
  const Number power = exponential(lesser(x, x * -1));
  const Number ratio = power / (power + 2);
  const auto terms = llvm::map_to_vector(llvm::seq(8), [](int index) { return 2.0 / (2 * index + 1); });
  return greater(x, 0) + ratio * polynomial(ratio * ratio, terms);
}

Number swiglu(Number gate, Number up, double limit) {
  if (limit > 0) {
    gate = lesser(gate, limit);
    up = greater(lesser(up, limit), -limit);
  }
  return gate * sigmoid(gate) * up;
}

std::pair<Number, Number> sineAndCosine(Number angle) {
  constexpr double kDoubleRounder = 0x1.8p52, kTurn = 2 * std::numbers::pi;
  const Number turns = angle.as(angle.builder().getF64Type()) * (1 / kTurn);
  const Number rest = turns - (turns + kDoubleRounder - kDoubleRounder);
  return {(rest * polynomial(rest * rest, taylorTerms(kTurn, 1, 2, 11))).as(angle.element()),
          polynomial(rest * rest, taylorTerms(kTurn, 0, 2, 11)).as(angle.element())};
}

Numbers loop(Number begin, Number end, int64_t step, const Numbers &carried,
             function_ref<Numbers(Number, const Numbers &)> body) {
  OpBuilder &builder = begin.builder();
  const auto op = scf::ForOp::create(
      builder, builder.getUnknownLoc(), begin.value(), end.value(), begin.like(static_cast<double>(step)).value(),
      unwrap(carried), [&](OpBuilder &, Location location, Value index, ValueRange values) {
        scf::YieldOp::create(builder, location, unwrap(body({builder, index}, wrap(builder, values))));
      });
  return wrap(builder, op->getResults());
}

void repeat(Number count, function_ref<void(Number)> body) {
  loop(count.like(0), count, 1, {}, [&](Number index, const Numbers &) {
    body(index);
    return Numbers();
  });
}

void onlyIf(Number condition, function_ref<void()> body) {
  OpBuilder &builder = condition.builder();
  scf::IfOp::create(builder, builder.getUnknownLoc(), condition.value(), [&](OpBuilder &, Location location) {
    body();
    scf::YieldOp::create(builder, location);
  });
}

} // namespace mlac::cpu
