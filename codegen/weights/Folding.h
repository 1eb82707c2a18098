#pragma once

#include "codegen/weights/Rounding.h"
#include "dialects/model/Shapes.h"
#include "frontends/checkpoint/WeightReader.h"

namespace mlac {

/// What folding draws on.
struct WeightSource {
  const WeightReader &reader;
  Rounder &rounder;
};

/// Folds the same rows for one rank after another. Ranks that take columns of the same rows share one reading of them.
struct Folding {
  WeightSource source;
  int64_t rank = 0;
  /// By the op, the matrix, the first row and the number of rows.
  std::map<std::tuple<mlir::Operation *, int64_t, int64_t, int64_t>, WeightRows> wholeRows = {};
};

/// Evaluates the `model.weight.*` ops behind `weight`, for some rows of one matrix. It reads only what those rows
/// need, so the memory that packing takes does not grow with the model.
WeightRows foldRows(mlir::Value weight, int64_t matrix, int64_t firstRow, int64_t rows, Folding &folding);

} // namespace mlac
