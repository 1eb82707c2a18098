// What lowering says about one launch, before it becomes a plan.kernel and a plan.launch.
#pragma once

#include "dialects/plan/Specs.h"
#include "runtime/artifact/Work.h"

#include <numeric>

namespace mlac {

using specs::RowSpace;

/// Where an activation lies. Offsets and strides count elements.
struct View {
  mlir::Value base;
  mlir::Type element;
  int64_t offset = 0, stride = 0, headStride = 0;
  int64_t cacheGroup = specs::kNotCached;
  RowSpace space = RowSpace::Tokens;

  /// The elements in the widest load that a kernel may want.
  static constexpr int64_t kFullAlignment = 8;

  bool operator==(const View &) const = default;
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

  // A view gives a spec its layout, and a launch its pointer. An empty one gives neither.
  operator specs::RowLayout() const { return {plan::elementOf(element), stride, headStride, alignment(), cacheGroup}; }
  operator specs::Optional<specs::RowLayout>() const {
    return base ? specs::present<specs::RowLayout>(*this) : specs::Optional<specs::RowLayout>();
  }
};

struct Spot {
  mlir::Value base;
  int64_t bytes = 0;
};

/// A pointer to `T` among a launch's operands. An empty one is left out.
template <class T> struct Operand : Spot {
  Operand() = default;
  Operand(mlir::Value value) : Spot{value} {}
  Operand(const View &view) : Spot{view.base, view.base ? view.offset * view.elementBytes() : 0} {}
};
template <class Spec> using Operands = typename Spec::template Pointers<Operand>;

struct Call {
  struct Pointer {
    llvm::StringRef name;
    Spot spot;
  };

  template <class Spec>
  Call(mlir::MLIRContext *context, const Spec &spec, const Operands<Spec> &operands)
      : kind(Spec::kName), name(kind), constants(plan::constantsOf(context, spec)) {
    plan::forEachField(operands, [&]<class T>(const plan::FieldName &field, const Operand<T> &operand) {
      if (operand.base)
        (std::is_const_v<T> ? reads : writes).push_back({field.snakeCase, operand});
    });
  }

  llvm::StringRef kind;
  std::string name; ///< the start of the kernel's symbol
  mlir::DictionaryAttr constants;
  llvm::SmallVector<Pointer> reads, writes;
  llvm::SmallVector<mlir::AffineExpr, 2> blocks; ///< the least of these
  mlir::ArrayAttr layers;
  Work work;
  mlir::Attribute site;       ///< in a trial for tuning
  model::RoutingType routing; ///< where that picks among the matrices of its `weights`
};

} // namespace mlac
