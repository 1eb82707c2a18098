// The sizes of the packed layouts. codegen/weights/Packing.cpp writes them, and docs/internals/layouts.md draws them.
#pragma once

#include "abi/LinearSpecs.h"
#include "dialects/model/Shapes.h"
#include "dialects/plan/Plan.h"
#include "support/Arithmetic.h"

namespace mlac::plan {

/// A packed matrix is a list of bands of rows. Each band's values come first, band after band. A quantised matrix
/// then has each band's scales, and any zero points or factors.
struct Geometry {
  int64_t bandRows = 1;
  int64_t bands = 0;
  int64_t valueBytes = 0; ///< of one band
  int64_t groupBytes = 0; ///< of one band

  int64_t matrixBytes() const { return bands * (valueBytes + groupBytes); }
};

constexpr int64_t kFragmentRows = 64, kFragmentColumns = 64;
constexpr int64_t kStripRows = 16, kCodesPerWord = 8;

constexpr specs::Microscaling microscalingOf(Coding coding) {
  using enum specs::Microscaling;
  return coding == Coding::Mxfp4 ? Mxfp4 : coding == Coding::Nvfp4 ? Nvfp4 : None;
}

inline Geometry geometryOf(Layout layout, model::Tensor weight) {
  const int64_t rows = layout == Layout::Plain ? 1 : layout == Layout::Fragments ? kFragmentRows : kStripRows;
  const int64_t columns = layout == Layout::Fragments ? roundUp(weight.columns(), kFragmentColumns) : weight.columns();
  const int64_t bands = divideUp(weight.rows(), rows);
  if (!weight.isQuantised())
    return {rows, bands, rows * columns * bytesOf(weight.floatKind()), 0};

  const int64_t groups = weight.groups();
  if (bitsOf(weight.coding()) == 8)
    return {rows, bands, rows * columns, rows * groups * 4};
  // In strips, each group starts a new word.
  const int64_t codes = layout == Layout::Fragments ? columns : groups * roundUp(weight.group(), kCodesPerWord);
  if (isFp4(weight.coding()))
    return {rows, bands, rows * codes / 2, rows * (specs::factorBytesOf(microscalingOf(weight.coding())) + groups)};
  // A 16-bit scale, and a nibble or a byte for the zero point.
  return {rows, bands, rows * codes / 2, rows * groups * (layout == Layout::Fragments ? 5 : 6) / 2};
}

} // namespace mlac::plan
