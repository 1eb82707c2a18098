// Weights out of a checkpoint's tensors. This is the only place that knows how a format lays them out.
#pragma once

#include "frontends/checkpoint/TensorStore.h"
#include "runtime/support/Floats.h"

#include <memory>
#include <optional>

namespace mlac {

struct WeightFormat {
  FloatKind element = FloatKind::F32; ///< of the values, or of a 4-bit weight's scales
  int64_t group = 0;                  ///< 0 where unquantised

  bool operator==(const WeightFormat &) const = default;
};

/// One matrix, or one vector, of a model.
struct WeightName {
  std::string name; ///< "model.layers.0.mlp.down_proj.weight", however it is stored
  int64_t rows = 0;
  std::optional<int64_t> columns; ///< none for a vector
  int64_t declaredGroup = 0;      ///< the IR's group size, if any, which counts where there is no config
};

/// Some rows of a weight, in a form that no file format or kernel shapes. Every array is row-major.
struct WeightRows {
  WeightRows(int64_t rows, int64_t columns, int64_t group);

  int64_t groups() const { return group == 0 ? 0 : (columns + group - 1) / group; }
  WeightRows decoded() const;

  int64_t rows, columns, group;
  std::vector<float> values;  ///< unquantised: [rows, columns]
  std::vector<uint8_t> codes; ///< 4-bit: [rows, columns]
  std::vector<float> scales;  ///< 4-bit: [rows, groups]
  std::vector<uint8_t> zeros; ///< 4-bit: [rows, groups]
};

class WeightReader {
public:
  /// `groupHint` is the config's group size. The tensors decide, but alone they cannot show a partial last group.
  WeightReader(std::unique_ptr<TensorStore> store, int64_t groupHint) : store(std::move(store)), groupHint(groupHint) {}

  std::string origin() const { return store->origin(); }
  bool contains(const std::string &name) const;
  /// Refuses a weight whose tensors are missing, or have another shape or an unsupported type.
  WeightFormat formatOf(const WeightName &weight) const;
  /// The rows in their stored format.
  WeightRows read(const WeightName &weight, int64_t firstRow, int64_t rows) const;

private:
  const StoredTensor &require(const std::string &name, const std::vector<int64_t> &shape) const;
  FloatKind floatKindOf(const std::string &name) const;
  WeightFormat awqFormatOf(const WeightName &weight) const;
  std::vector<float> readFloats(const std::string &name, const Window &window) const;
  void readNibbles(const std::string &name, int64_t length, int64_t firstRow, int64_t rows, uint8_t *to) const;

  std::unique_ptr<TensorStore> store;
  int64_t groupHint;
};

/// The names of an AWQ weight's tensors.
struct AwqTensors {
  explicit AwqTensors(const std::string &weightName);
  std::string codes, zeros, scales;
};

} // namespace mlac
