// Names for the dimensions of the model dialect's tensors.
#pragma once

#include "dialects/model/Model.h"

namespace mlac::model {

/// Null for a `group` of 0, which means unquantised.
inline mlir::Attribute encodingOf(mlir::MLIRContext *context, Coding coding, int64_t group) {
  return group == 0 ? nullptr : EncodingAttr::get(context, coding, group);
}

/// An activation's or a weight's type, from either the type or a value that has it.
struct Tensor : mlir::RankedTensorType {
  Tensor(mlir::RankedTensorType type) : RankedTensorType(type) {}
  template <std::derived_from<mlir::Value> V>
  Tensor(V value) : RankedTensorType(mlir::cast<mlir::RankedTensorType>(value.getType())) {}

  Tensor withElement(mlir::Type element) const { return get(getShape(), element, getEncoding()); }
  FloatKind floatKind() const {
    return getElementType().isF32() ? FloatKind::F32 : getElementType().isF16() ? FloatKind::F16 : FloatKind::BF16;
  }

  // An activation is [?, width] or [?, heads, width].
  bool hasHeads() const { return getRank() == 3; }
  int64_t heads() const { return hasHeads() ? getDimSize(1) : 1; }
  int64_t width() const { return getShape().back(); }
  Tensor withWidth(int64_t width) const { return withDimension(getRank() - 1, width); }

  // A weight is [rows], [rows, columns] or [matrices, rows, columns].
  bool isStack() const { return getRank() == 3; }
  int64_t matrices() const { return isStack() ? getDimSize(0) : 1; }
  int64_t rows() const { return getDimSize(isStack() ? 1 : 0); }
  int64_t columns() const { return getRank() == 1 ? 1 : width(); }
  Tensor withRows(int64_t rows) const { return withDimension(isStack() ? 1 : 0, rows); }

  EncodingAttr encoding() const { return mlir::dyn_cast_if_present<EncodingAttr>(getEncoding()); }
  bool isQuantised() const { return static_cast<bool>(encoding()); }
  bool hasCoding(Coding wanted) const { return isQuantised() && coding() == wanted; }
  bool hasFourBits() const { return isQuantised() && bitsOf(coding()) == 4; }
  /// 0 for an unquantised tensor.
  int64_t group() const { return isQuantised() ? encoding().getGroup() : 0; }
  int64_t groups() const { return llvm::divideCeilSigned(columns(), group()); }
  Coding coding() const { return isQuantised() ? encoding().getCoding() : Coding::Int4; }
  Tensor withGroup(int64_t group) const {
    return get(getShape(), getElementType(), encodingOf(getContext(), coding(), group));
  }

  Tensor withDimension(int64_t index, int64_t size) const {
    llvm::SmallVector<int64_t, 3> shape(getShape());
    shape[index] = size;
    return get(shape, getElementType(), getEncoding());
  }
};

/// What `model.weight.shard` makes of `weight`, where the largest share of each of its `sections` is `size`.
Tensor shardType(Tensor weight, Axis axis, int64_t size, int64_t sections);

inline Tensor activationType(mlir::Type element, int64_t width) {
  return mlir::RankedTensorType::get({mlir::ShapedType::kDynamic, width}, element);
}

inline Tensor activationType(mlir::Type element, int64_t heads, int64_t width) {
  return mlir::RankedTensorType::get({mlir::ShapedType::kDynamic, heads, width}, element);
}

inline mlir::Type floatType(mlir::Builder builder, FloatKind kind) {
  return kind == FloatKind::F32   ? builder.getF32Type()
         : kind == FloatKind::F16 ? builder.getF16Type()
                                  : builder.getBF16Type();
}

} // namespace mlac::model
