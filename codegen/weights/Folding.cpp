#include "codegen/weights/Folding.h"

#include "frontends/checkpoint/DeclaredWeights.h"
#include "support/Arithmetic.h"
#include "support/Error.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// No trained model comes near the limit, and flipping the top bit of an exponent takes a usual weight far past it.
void refuseDamage(const std::vector<float> &values, const WeightReader &reader, const WeightName &weight) {
  constexpr float kLimit = 0x1p40F;
  const auto isDamaged = [](float value) { return !(std::abs(value) <= kLimit); };
  if (std::ranges::count_if(values, isDamaged) == 0) // without an early exit, so that it vectorises
    return;
  const float value = *std::ranges::find_if(values, isDamaged);
  fail(reader.origin(), ": ", weight.name, " holds ",
       std::isfinite(value) ? concat(value, ", which is far larger than any trained weight or scale")
                            : "a NaN or an infinity",
       ". Download the model again");
}

/// Copies as much of a row, from `firstColumn` on, as both have room for.
void copyRow(const WeightRows &from, int64_t fromRow, WeightRows &to, int64_t toRow, int64_t firstColumn = 0) {
  const auto copy = [&](const auto &source, int64_t sourceWidth, auto &target, int64_t targetWidth, int64_t first) {
    if (!source.empty())
      std::copy_n(source.begin() + fromRow * sourceWidth + first, std::min(sourceWidth - first, targetWidth),
                  target.begin() + toRow * targetWidth);
  };
  const int64_t firstGroup = from.group == 0 ? 0 : firstColumn / from.group;
  copy(from.values, from.columns, to.values, to.columns, firstColumn);
  copy(from.codes, from.columns, to.codes, to.columns, firstColumn);
  copy(from.scales, from.groups(), to.scales, to.groups(), firstGroup);
  copy(from.zeros, from.groups(), to.zeros, to.groups(), firstGroup);
  copy(from.factors, 1, to.factors, 1, 0);
}

/// Copies `columns` of each row. They start a group on both sides, or lie within one.
void copyColumns(const WeightRows &from, int64_t fromColumn, WeightRows &to, int64_t toColumn, int64_t columns) {
  const auto copy = [&](const auto &source, int64_t sourceUnit, auto &target, int64_t targetUnit) {
    const int64_t sourceWidth = std::ssize(source) / from.rows;
    const int64_t targetWidth = std::ssize(target) / to.rows;
    for (int64_t row = 0; row < to.rows && !source.empty(); ++row)
      std::copy_n(source.begin() + row * sourceWidth + fromColumn / sourceUnit, divideUp(columns, targetUnit),
                  target.begin() + row * targetWidth + toColumn / targetUnit);
  };
  copy(from.values, 1, to.values, 1);
  copy(from.codes, 1, to.codes, 1);
  copy(from.scales, from.group, to.scales, to.group);
  copy(from.zeros, from.group, to.zeros, to.group);
  to.factors = from.factors;
}

/// Makes columns [begin, end) mean 0. A new group has a scale of 0; in one that was there, that takes its zero point.
void zeroColumns(WeightRows &rows, int64_t begin, int64_t end) {
  for (int64_t row = 0; row < rows.rows && rows.group != 0; ++row)
    for (int64_t column = begin; column < end; ++column)
      rows.codes[row * rows.columns + column] = rows.zeros[row * rows.groups() + column / rows.group];
}

/// Rows [first, first + count) of one matrix of an op's result.
class Folder {
public:
  Folder(Tensor type, int64_t matrix, int64_t first, int64_t count, Folding &folding)
      : type(type), matrix(matrix), first(first), count(count), folding(folding) {}

  WeightRows fold(LoadOp op) const {
    const WeightName name = weightNamed(op.getWeight(), type, matrix);
    const WeightReader &reader = folding.source.reader;
    WeightRows rows = type.isQuantised() ? reader.read(name, first, count) : reader.readDecoded(name, first, count);
    refuseDamage(rows.values, reader, name);
    refuseDamage(rows.scales, reader, name);
    refuseDamage(rows.factors, reader, name);
    return rows;
  }

  WeightRows fold(ConstantOp op) const {
    WeightRows rows = blank();
    if (op.getValues().size() == 1)
      llvm::fill(rows.values, op.getValues().front());
    else
      llvm::copy(op.getValues().slice(first, count), rows.values.begin());
    return rows;
  }

  /// Values stay in f32 until they are packed, so a chain of these rounds only once.
  WeightRows fold(DecodeOp op) const { return rowsOf(op.getInput(), first, count).decoded(); }
  WeightRows fold(QuantiseOp op) const {
    if (type.coding() == Coding::Int8)
      return roundToBytes(rowsOf(op.getInput(), first, count).decoded(), type.group());
    return folding.source.rounder.round(sourceOf(op).str(), rowsOf(op.getInput(), first, count).decoded(), type.group(),
                                        type.floatKind());
  }
  WeightRows fold(TakeRowsOp op) const { return rowsOf(op.getInput(), op.getFirst() + first, count); }

  WeightRows fold(SplitOp op) const {
    if (op.getAxis() == Axis::Rows)
      return foldRows(op.getInput(), 0, matrix * type.rows() + first, count, folding);
    const WeightRows whole = foldRows(op.getInput(), 0, first, count, folding);
    WeightRows part = blank();
    for (int64_t row = 0; row < count; ++row)
      copyRow(whole, row, part, row, matrix * type.columns());
    return part;
  }

  WeightRows fold(ShardOp op) const {
    const bool byRows = op.getAxis() == Axis::Rows;
    const auto sectionOf = [&](Tensor weight) {
      return (byRows ? weight.rows() : weight.columns()) / op.getSections();
    };
    const int64_t size = op.getSizes()[folding.rank];
    WeightRows rows = blank();
    for (const int64_t section : llvm::seq(op.getSections())) {
      const int64_t from = section * sectionOf(op.getInput()) + op.getFirsts()[folding.rank];
      const int64_t to = section * sectionOf(type);
      if (byRows) {
        const int64_t begin = std::max(first, to);
        fill(rows, begin - first, 1, op.getInput(), from + begin - to, from + std::min(first + count - to, size));
      } else {
        copyColumns(wholeRowsOf(op), from, rows, to, size);
        zeroColumns(rows, to + size, to + sectionOf(type));
      }
    }
    return rows;
  }

  WeightRows fold(TransposeOp op) const {
    const WeightRows input = rowsOf(op.getInput(), 0, type.columns());
    WeightRows rows = blank();
    for (int64_t row = 0; row < count; ++row)
      for (int64_t column = 0; column < rows.columns; ++column)
        rows.values[row * rows.columns + column] = input.values[column * input.columns + first + row];
    return rows;
  }

  WeightRows fold(PadWeightOp op) const {
    const Tensor input(op.getInput());
    WeightRows rows = blank();
    fill(rows, 0, 1, op.getInput(), first, std::min(first + count, input.rows()));
    zeroColumns(rows, input.columns(), rows.columns);
    return rows;
  }

  WeightRows fold(JoinOp op) const {
    const int64_t seam = Tensor(op.getFirst()).rows();
    WeightRows rows = blank();
    fill(rows, 0, 1, op.getFirst(), first, std::min(first + count, seam));
    fill(rows, std::max<int64_t>(seam - first, 0), 1, op.getSecond(), std::max<int64_t>(first - seam, 0),
         first + count - seam);
    return rows;
  }

  WeightRows fold(InterleaveOp op) const {
    WeightRows rows = blank();
    fill(rows, first % 2, 2, op.getFirst(), (first + 1) / 2, (first + count + 1) / 2);
    fill(rows, 1 - first % 2, 2, op.getSecond(), first / 2, (first + count) / 2);
    return rows;
  }

  WeightRows fold(StackOp op) const {
    const int64_t seam = Tensor(op.getFirst()).matrices();
    return matrix < seam ? rowsOf(op.getFirst(), first, count)
                         : foldRows(op.getSecond(), matrix - seam, first, count, folding);
  }

private:
  WeightRows blank() const { return {count, type.columns(), type.group(), type.coding()}; }
  WeightRows rowsOf(Value input, int64_t from, int64_t rows) const {
    return foldRows(input, matrix, from, rows, folding);
  }

  const WeightRows &wholeRowsOf(ShardOp op) const {
    const std::tuple key(op.getOperation(), matrix, first, count);
    if (!folding.wholeRows.contains(key) || !op.getInput().getDefiningOp<LoadOp>()) // any other may depend on the rank
      folding.wholeRows.insert_or_assign(key, rowsOf(op.getInput(), first, count));
    return folding.wholeRows.at(key);
  }

  /// Puts rows [begin, end) of `input` into every `stride`-th row of `rows`, from `start` on.
  void fill(WeightRows &rows, int64_t start, int64_t stride, Value input, int64_t begin, int64_t end) const {
    if (begin >= end)
      return;
    const WeightRows part = rowsOf(input, begin, end - begin);
    for (int64_t row = 0; row < part.rows; ++row)
      copyRow(part, row, rows, start + row * stride);
  }

  Tensor type;
  int64_t matrix, first, count;
  Folding &folding;
};

} // namespace

WeightRows foldRows(Value weight, int64_t matrix, int64_t firstRow, int64_t rows, Folding &folding) {
  const Folder folder(weight, matrix, firstRow, rows, folding);
  return TypeSwitch<Operation *, WeightRows>(weight.getDefiningOp())
      .Case<LoadOp, ConstantOp, DecodeOp, QuantiseOp, TakeRowsOp, SplitOp, ShardOp, TransposeOp, PadWeightOp, JoinOp,
            InterleaveOp, StackOp>([&](auto op) { return folder.fold(op); })
      .DefaultUnreachable("only weight ops give weights");
}

} // namespace mlac
