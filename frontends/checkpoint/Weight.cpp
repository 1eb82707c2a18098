#include "frontends/checkpoint/Weight.h"

namespace mlac {

WeightRows::WeightRows(int64_t rows, int64_t columns, int64_t group, Coding coding)
    : rows(rows), columns(columns), group(group), coding(coding), values(group == 0 ? rows * columns : 0),
      codes(group == 0 ? 0 : rows * columns), scales(rows * groups()), zeros(rows * groups()),
      factors(group != 0 && coding == Coding::Nvfp4 ? rows : 0) {}

WeightRows WeightRows::decoded() const {
  if (group == 0)
    return *this;
  WeightRows result(rows, columns, 0);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t first = 0; first < columns; first += group) {
      const float scale = scales[row * groups() + first / group] * (factors.empty() ? 1 : factors[row]);
      const int zero = zeros[row * groups() + first / group];
      const int64_t end = row * columns + std::min(first + group, columns);
      for (int64_t i = row * columns + first; i < end; ++i)
        result.values[i] = scale * (coding == Coding::Fp8 ? fromFloat8(codes[i])
                                    : isFp4(coding)       ? fromFloat4(codes[i])
                                                          : static_cast<float>(static_cast<int8_t>(codes[i]) - zero));
    }
  return result;
}

} // namespace mlac
