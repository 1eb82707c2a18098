// The sizes of the packed layouts. codegen/weights/Packing.cpp writes them, and docs/internals/layouts.md draws them.
#pragma once

#include "dialects/model/Shapes.h"
#include "dialects/plan/Plan.h"
#include "support/Arithmetic.h"

namespace mlac::plan {

/// A packed matrix is a list of bands of rows. Each band's values come first, band after band. A quantised matrix
/// then has each band's scales and any zero points.
struct Geometry {
  int64_t bandRows = 1;
  int64_t bands = 0;
  int64_t valueBytes = 0; ///< of one band
  int64_t groupBytes = 0; ///< of one band

  int64_t matrixBytes() const { return bands * (valueBytes + groupBytes); }
};

constexpr int64_t kFragmentRows = 64, kFragmentColumns = 64;
constexpr int64_t kStripRows = 16, kCodesPerWord = 8;

inline Geometry geometryOf(Layout layout, model::Tensor weight) {
  const int64_t rows = layout == Layout::Plain ? 1 : layout == Layout::Fragments ? kFragmentRows : kStripRows;
  const int64_t columns = layout == Layout::Fragments ? roundUp(weight.columns(), kFragmentColumns) : weight.columns();
  const int64_t bands = divideUp(weight.rows(), rows);
  if (!weight.isQuantised())
    return {rows, bands, rows * columns * bytesOf(weight.floatKind()), 0};

  const int64_t groups = weight.groups();
  if (bitsOf(weight.coding()) == 8)
    return {rows, bands, rows * columns, rows * groups * 4};
  if (layout == Layout::Fragments) // a 16-bit scale and a 4-bit zero point
    return {rows, bands, rows * columns / 2, rows * groups * 5 / 2};
  // Each group starts a new word. It has a 16-bit scale, and a byte for its zero point.
  return {rows, bands, rows * groups * roundUp(weight.group(), kCodesPerWord) / 2, rows * groups * 3};
}

} // namespace mlac::plan
