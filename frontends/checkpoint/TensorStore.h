#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace mlac {

struct StoredTensor {
  std::string dtype; ///< as safetensors spells it: "F16", "I32". Empty where only the name is known
  std::vector<int64_t> shape;
};

/// A rectangle of a matrix. A vector counts as one column, and a stack as one tall matrix.
struct Window {
  int64_t firstRow, rows, firstColumn, columns;
};

/// The tensors of a checkpoint, as they are stored. Several threads may read at once.
class TensorStore {
public:
  virtual ~TensorStore() = default;

  /// Names the store in errors.
  virtual std::string origin() const = 0;
  /// What its files hold, in their spelling and in no order. A store that is made for a model has no files.
  virtual std::vector<std::string> names() const { return {}; }
  virtual const StoredTensor *find(const std::string &name) const = 0;
  /// Copies the window's elements, row after row. The tensor must exist and contain the window.
  virtual void read(const std::string &name, const Window &window, void *to) const = 0;
};

/// The size of one element; 0 for a dtype that is unknown or narrower than a byte.
int64_t bytesOfDtype(const std::string &dtype);

} // namespace mlac
