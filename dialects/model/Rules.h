// The rules that ops share, as traits that implement the interfaces of Interfaces.td.
#pragma once

#include "abi/Spec.h"
#include "dialects/model/Parts.h"

#include "mlir/IR/OpDefinition.h"
#include "llvm/ADT/DenseSet.h"

namespace mlac::model {

/// What the rows of each activation and routing stand for.
using RowSpaces = llvm::DenseMap<mlir::Value, specs::RowSpace>;

/// Which values must stay in f32, where all others may be rounded.
class PrecisionConstraints {
public:
  /// Gathers the rules of the ops in `graph`.
  explicit PrecisionConstraints(mlir::Block &graph);

  void keepFull(mlir::Value value) { seeds.push_back(value); }
  /// `to` stays in f32 if `from` does.
  void passOn(mlir::Value from, mlir::Value to) { followers[from].push_back(to); }
  /// Either stays in f32 if the other does.
  void tie(mlir::Value a, mlir::Value b) {
    passOn(a, b);
    passOn(b, a);
  }

  llvm::DenseSet<mlir::Value> solve() const;

private:
  llvm::SmallVector<mlir::Value> seeds;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value, 2>> followers;
};

namespace rules {

/// The rows of all `operands` that have any, or else those of the step's tokens. Reports a mixture.
mlir::FailureOr<specs::RowSpace> commonRows(mlir::Operation *op, mlir::ValueRange operands, const RowSpaces &spaces);
/// The same, and reports any rows but those of the step's tokens.
mlir::FailureOr<specs::RowSpace> tokenRows(mlir::Operation *op, mlir::ValueRange operands, const RowSpaces &spaces);
/// The same part of each activation. One without heads serves all heads, and is taken whole.
Needs samePartOfOperands(mlir::Operation *op, const Part &part);
void constrainLinear(mlir::Operation *op, PrecisionConstraints &constraints);

// NOLINTBEGIN(bugprone-crtp-constructor-accessibility): mlir::Op constructs a trait, and not the op that it names.
template <class Op> struct SameRows : mlir::OpTrait::TraitBase<Op, SameRows> {
  mlir::FailureOr<specs::RowSpace> inferRowSpace(const RowSpaces &spaces) {
    return commonRows(this->getOperation(), this->getOperation()->getOperands(), spaces);
  }
};

/// For ops that look up a row's position or its sequence.
template <class Op> struct TokenRows : mlir::OpTrait::TraitBase<Op, TokenRows> {
  mlir::FailureOr<specs::RowSpace> inferRowSpace(const RowSpaces &spaces) {
    return tokenRows(this->getOperation(), this->getOperation()->getOperands(), spaces);
  }
};

template <class Op> struct Entrywise : mlir::OpTrait::TraitBase<Op, Entrywise> {
  std::optional<Needs> needsFor(const Part &part) { return samePartOfOperands(this->getOperation(), part); }
};

template <class Op> struct Headwise : mlir::OpTrait::TraitBase<Op, Headwise> {
  std::optional<Needs> needsFor(const Part &part) {
    if (part.along != Part::Along::Heads)
      return std::nullopt;
    return samePartOfOperands(this->getOperation(), part);
  }
};

template <class Op> struct Unsplit : mlir::OpTrait::TraitBase<Op, Unsplit> {
  std::optional<Needs> needsFor(const Part &) { return std::nullopt; }
};

template <class Op> struct MayRound : mlir::OpTrait::TraitBase<Op, MayRound> {
  void constrainPrecision(PrecisionConstraints &) {}
};

/// For an op whose result is its operand's memory, and for a sum, which would lose what its operands have kept.
template <class Op> struct SamePrecision : mlir::OpTrait::TraitBase<Op, SamePrecision> {
  void constrainPrecision(PrecisionConstraints &constraints) {
    for (const mlir::Value operand : this->getOperation()->getOperands())
      constraints.tie(operand, this->getOperation()->getResult(0));
  }
};

/// Routers and samplers decide on small differences.
template <class Op> struct FullOperands : mlir::OpTrait::TraitBase<Op, FullOperands> {
  void constrainPrecision(PrecisionConstraints &constraints) {
    for (const mlir::Value operand : this->getOperation()->getOperands())
      constraints.keepFull(operand);
  }
};

/// The residual stream outgrows f16 in trained models, and gathers rounding layer by layer.
template <class Op> struct FullResult : mlir::OpTrait::TraitBase<Op, FullResult> {
  void constrainPrecision(PrecisionConstraints &constraints) {
    constraints.keepFull(this->getOperation()->getResult(0));
  }
};

template <class Op> struct AllFull : mlir::OpTrait::TraitBase<Op, AllFull> {
  void constrainPrecision(PrecisionConstraints &constraints) {
    for (const mlir::Value operand : this->getOperation()->getOperands())
      constraints.keepFull(operand);
    constraints.keepFull(this->getOperation()->getResult(0));
  }
};

template <class Op> struct LinearPrecision : mlir::OpTrait::TraitBase<Op, LinearPrecision> {
  void constrainPrecision(PrecisionConstraints &constraints) { constrainLinear(this->getOperation(), constraints); }
};
// NOLINTEND(bugprone-crtp-constructor-accessibility)

} // namespace rules
} // namespace mlac::model
