// What lowering says about one launch, before it becomes a plan.kernel and a plan.launch.
#pragma once

#include "dialects/model/Shapes.h"
#include "dialects/plan/Plan.h"
#include "runtime/Work.h"

#include <numeric>

namespace mlac {

/// Where an activation lies. Offsets and strides count elements.
struct View {
  mlir::Value base;
  mlir::Type element;
  int64_t offset = 0, stride = 0, headStride = 0;
  bool cached = false;
  RowSpace space = kTokenRows;

  /// The elements in the widest load that a kernel may want.
  static constexpr int64_t kFullAlignment = 8;

  int64_t elementBytes() const { return element.getIntOrFloatBitWidth() / 8; }
  int64_t alignment() const { return std::gcd(std::gcd(offset, kFullAlignment), std::gcd(stride, headStride)); }
  View from(int64_t first) const {
    View rest = *this;
    rest.offset += first;
    return rest;
  }
  View over(RowSpace rows) const {
    View same = *this;
    same.space = rows;
    return same;
  }
  plan::RowsAttr attribute() const {
    return plan::RowsAttr::get(element.getContext(), element, stride, headStride, alignment(), cached);
  }
};

/// The constants that specialise a template.
class Constants {
public:
  explicit Constants(mlir::MLIRContext *context) : builder(context) {}
  /// A nested set, which specialises the template `kind`.
  Constants(mlir::MLIRContext *context, llvm::StringRef kind) : builder(context) {
    values.set("kind", builder.getStringAttr(kind));
  }

  template <class T> Constants &set(llvm::StringRef name, const T &value) {
    if constexpr (std::is_same_v<T, bool>)
      values.set(name, builder.getBoolAttr(value));
    else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>)
      values.set(name, builder.getI64IntegerAttr(value));
    else if constexpr (std::is_base_of_v<mlir::Type, T>)
      values.set(name, mlir::TypeAttr::get(value));
    else if constexpr (std::is_same_v<T, Constants>)
      values.set(name, value.attribute());
    else
      values.set(name, value);
    return *this;
  }

  mlir::DictionaryAttr attribute() const { return values.getDictionary(builder.getContext()); }

private:
  mlir::Builder builder;
  mlir::NamedAttrList values;
};

struct Call {
  struct Pointer {
    llvm::StringRef name;
    mlir::Value base;
    int64_t bytes = 0;
  };

  Call(mlir::MLIRContext *context, llvm::StringRef kind) : kind(kind), name(kind), constants(context) {}

  template <class T> Call &set(llvm::StringRef constant, const T &value) {
    constants.set(constant, value);
    return *this;
  }
  Call &read(llvm::StringRef pointer, mlir::Value base) { return add(reads, {pointer, base}); }
  Call &write(llvm::StringRef pointer, mlir::Value base) { return add(writes, {pointer, base}); }
  /// A view gives a pointer and a constant of the same name.
  Call &read(llvm::StringRef pointer, const View &view) {
    return set(pointer, view.attribute()).add(reads, pointerTo(pointer, view));
  }
  Call &write(llvm::StringRef pointer, const View &view) {
    return set(pointer, view.attribute()).add(writes, pointerTo(pointer, view));
  }

  llvm::StringRef kind;
  std::string name; ///< the start of the kernel's symbol
  int64_t threads = 1;
  Constants constants;
  llvm::SmallVector<mlir::AffineExpr, 2> blocks; ///< the least of these
  llvm::SmallVector<Pointer> reads, writes;
  mlir::ArrayAttr layers;
  Work work;
  mlir::Attribute site;       ///< in a trial for tuning
  model::RoutingType routing; ///< where that picks among the matrices of its `weights`

private:
  static Pointer pointerTo(llvm::StringRef pointer, const View &view) {
    return {pointer, view.base, view.offset * view.elementBytes()};
  }
  Call &add(llvm::SmallVectorImpl<Pointer> &list, const Pointer &pointer) {
    list.push_back(pointer);
    return *this;
  }
};

} // namespace mlac
