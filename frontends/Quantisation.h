#pragma once

#include "frontends/Config.h"
#include "frontends/checkpoint/WeightReader.h"

namespace mlac {

/// What a config says of how the weights are stored. Where the tensors are at hand they decide instead.
class Quantisation {
public:
  /// Falls back on the settings files that quantisers leave in `folder`. Refuses a format that mlac does not read.
  Quantisation(const Config &config, const Path &folder);

  /// 0 where nothing is quantised, and -1 for one group over all of K.
  int64_t groupSize() const { return group; }
  WeightFormat floatFormat() const { return {element}; }
  /// The format of a projection inside a layer.
  WeightFormat projectionFormat(const WeightName &weight) const;

private:
  FloatKind element = FloatKind::F16;
  int64_t group = 0;
  std::vector<std::string> skipped;
};

} // namespace mlac
