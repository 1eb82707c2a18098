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

/// Evaluates the `model.weight.*` ops behind `weight`, for some rows of one matrix. It reads only what those rows
/// need, so the memory that packing takes does not grow with the model.
WeightRows foldRows(mlir::Value weight, int64_t matrix, int64_t firstRow, int64_t rows, const WeightSource &source);

} // namespace mlac
