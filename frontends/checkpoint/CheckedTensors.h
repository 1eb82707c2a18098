#pragma once

#include "frontends/checkpoint/TensorStore.h"
#include "support/Floats.h"

namespace mlac {

/// Typed access to a store, whose every complaint names the checkpoint and the tensor.
class CheckedTensors {
public:
  using Shape = std::vector<int64_t>;

  explicit CheckedTensors(const TensorStore &store) : store(store) {}

  const StoredTensor *find(const std::string &name) const { return store.find(name); }
  bool hasShape(const std::string &name, const Shape &shape) const { return find(name) && find(name)->shape == shape; }
  bool holds(const std::string &name, const char *dtype) const { return find(name) && find(name)->dtype == dtype; }
  bool holdsBytes(const std::string &name) const { return holds(name, "U8") || holds(name, "I8"); }

  const StoredTensor &require(const std::string &name, const Shape &shape) const;
  FloatKind requireFloats(const std::string &name, const Shape &shape) const;
  /// Integers of 32 bits.
  void requireWords(const std::string &name, const Shape &shape) const;
  [[noreturn]] void reject(const std::string &name, const std::string &why) const;

  /// False also for a type that mlac cannot read.
  bool isAllZeros(const std::string &name) const;

  // These take a tensor that has been required.

  /// Also for scales of one byte. An unsigned byte is an exponent, as in F8_E8M0.
  std::vector<float> readFloats(const std::string &name, const Window &window) const;
  template <class T> std::vector<T> read(const std::string &name, const Window &window) const {
    std::vector<T> elements(window.rows * window.columns);
    store.read(name, window, elements.data());
    return elements;
  }

private:
  FloatKind floatKindOf(const std::string &name) const;

  const TensorStore &store;
};

} // namespace mlac
