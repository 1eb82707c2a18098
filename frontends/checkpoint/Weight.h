// A model's weights, in a form that no file format or kernel shapes.
#pragma once

#include "support/Floats.h"

#include <optional>
#include <string>
#include <vector>

namespace mlac {

struct WeightFormat {
  FloatKind element = FloatKind::F32; ///< of the values, or of a quantised weight's scales
  int64_t group = 0;                  ///< 0 where unquantised
  Coding coding = Coding::Int4;       ///< means nothing where unquantised

  bool operator==(const WeightFormat &) const = default;
};

/// One matrix, or one vector, of a model.
struct WeightName {
  std::string name; ///< "model.layers.0.mlp.down_proj.weight", however it is stored
  int64_t rows = 0;
  std::optional<int64_t> columns; ///< none for a vector
  int64_t declaredGroup = 0;      ///< the IR's group size, if any, which counts where there is no config

  /// Whether it lists each token's experts, in integers.
  bool isExpertTable() const { return columns && name.ends_with(".tid2eid"); }
  std::string layer() const { return name.substr(0, name.rfind('.')); }
  /// Another tensor of the same layer, such as "model.layers.0.mlp.down_proj.scales".
  std::string sibling(std::string_view leaf) const { return name.substr(0, name.rfind('.') + 1).append(leaf); }
};

/// Some rows of a weight. Every array is row-major.
struct WeightRows {
  WeightRows(int64_t rows, int64_t columns, int64_t group, Coding coding = Coding::Int4);

  int64_t groups() const { return group == 0 ? 0 : (columns + group - 1) / group; }
  WeightRows decoded() const;

  int64_t rows, columns, group;
  Coding coding;
  std::vector<float> values;  ///< unquantised: [rows, columns]
  std::vector<uint8_t> codes; ///< quantised: [rows, columns]
  std::vector<float> scales;  ///< quantised: [rows, groups]
  std::vector<uint8_t> zeros; ///< quantised: [rows, groups], the code that means 0
  std::vector<float> factors; ///< NVFP4: [rows], each for all of its row's scales
};

} // namespace mlac
